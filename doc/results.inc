cpu: 2 x AMD EPYC; memory: 24 GiB; load at the start: 0.73; Linux: 7.3.0-fc-v793; Python: 3.11.7; Neutron: 29.0.0; Open vSwitch: 3.1.0; OVN: 23.03.1.
Figures are medians, with the lowest and highest trial and the number of trials.
A negative time means that packets showed the change before the API replied.
The figures are merged from 2 runs.

.. list-table::
   :header-rows: 1

   * - Measure
     - Figures
     - Targets
     - Verdict
   * - Member added or removed: API reply to first or last packet, 1,000 members
     - | fastsg: -26.4 ms (-48.4 ms to -14.7 ms, n=16)
       | openvswitch: 7.78 s (7.43 s to 8.25 s, n=3)
       | iptables_hybrid: 1.62 s (218 ms to 2.22 s, n=6)
       | fastsg, from the request: 146 ms (104 ms to 193 ms, n=16)
       | openvswitch, from the request: 8.01 s (7.62 s to 8.47 s, n=3), 54.9x
       | iptables_hybrid, from the request: 2.02 s (420 ms to 2.47 s, n=6), 13.8x
       | fastsg, from the commit: 15.5 ms (11.1 ms to 21.9 ms, n=16)
       | openvswitch, from the commit: 7.83 s (7.47 s to 8.29 s, n=3), 505x
       | iptables_hybrid, from the commit: 1.68 s (265 ms to 2.26 s, n=6), 108x
     - | 100x faster than openvswitch: 3,891x (-26.4 ms is counted as 2 ms), met
       | 20x faster than iptables_hybrid: 810x (-26.4 ms is counted as 2 ms), met
     - **met**
   * - The same from the database commit
     - | fastsg, 100 members: 16.8 ms (12.3 ms to 24.3 ms, n=16)
       | fastsg, 1,000 members: 15.5 ms (11.1 ms to 21.9 ms, n=16)
       | fastsg, 10,000 members: 19.8 ms (12.6 ms to 24.7 ms, n=16)
       | ovn, 100 members: 12.6 ms (8.3 ms to 32.1 ms, n=16)
       | ovn, 1,000 members: 61.8 ms (49.9 ms to 129 ms, n=16)
       | ovn, 10,000 members: 780 ms (672 ms to 1.01 s, n=16)
     - | ahead of OVN at 1,000: 3.99x, met
       | 10x faster than OVN at 10,000: 39.4x, met
       | 10,000 within 1.5x of 100: 1.18x, met
     - **met**
   * - Flow mods for it, and CPU of the agent and its helpers
     - | fastsg, flow mods: 1 (1 to 1, n=2)
       | openvswitch, flow mods: 9,282 (n=1)
       | ovn, flow mods: 2 (2 to 2, n=2)
       | fastsg, CPU: 14.1 ms (11.6 ms to 20.7 ms, n=16)
       | openvswitch, CPU: 13.8 s (13.4 s to 13.8 s, n=3)
       | iptables_hybrid, CPU: 1.93 s (598 ms to 3.48 s, n=6)
     - | 1 flow mod: 1, met
       | 100x less CPU than openvswitch: 980x, met
     - **met**
   * - One rule added to a 1,000-rule group with 80 ports
     - | fastsg, from the reply: -11.8 ms (-39.1 ms to 0.9 ms, n=16)
       | openvswitch, from the reply: 52 s (n=1)
       | fastsg, from the request: 3.1 s (2.33 s to 3.89 s, n=16)
       | openvswitch, from the request: 55.2 s (n=1), 17.8x
       | fastsg, from the commit: 31.8 ms (23.5 ms to 45 ms, n=16)
       | openvswitch, from the commit: 52 s (n=1), 1,634x
       | fastsg, flow mods: 1 (1 to 1, n=2)
       | openvswitch, flow mods: not measured
     - | only that rule's 1 flow: 1, met
       | 50x faster than openvswitch: 25,985x (-11.8 ms is counted as 2 ms), met
     - **met**
   * - Port created and plugged into either group: plug to ACTIVE
     - | fastsg, 1,000 members: 200 ms (172 ms to 552 ms, n=16)
       | openvswitch, 1,000 members: 20.4 s (19.2 s to 21.1 s, n=3)
       | fastsg, 1,000 rules: 238 ms (170 ms to 658 ms, n=16)
       | openvswitch, 1,000 rules: 3.6 s (3.2 s to 3.6 s, n=3)
       | fastsg, CPU of RPC server and database meanwhile: 126 ms (99 ms to 182 ms, n=16)
     - | 20x faster than openvswitch, 1,000 members: 102x, met
       | 20x faster than openvswitch, 1,000 rules: 15.1x, missed
     - **missed**
   * - The same with a provider group and a cold tenant group, tenant_wait = 0
     - | fastsg, 4 rules: 263 ms (220 ms to 331 ms, n=7)
       | fastsg, 10,000 rules: 254 ms (231 ms to 319 ms, n=7)
       | fastsg, until the 10,000 rules are enforced: 3.03 s (2.51 s to 3.19 s, n=7)
     - | 10,000 rules within 1.25x of 4: 0.965x, met
     - **met**
   * - 80 ports created and plugged at once
     - | fastsg, all enforced: 665 ms (484 ms to 666 ms, n=3)
       | openvswitch, all enforced: 6.8 s (6.63 s to 7.84 s, n=3)
       | fastsg, all ACTIVE: 19.9 s (17.8 s to 20.3 s, n=3)
       | openvswitch, all ACTIVE: 26 s (22.9 s to 29.5 s, n=3)
       | fastsg, CPU of RPC server and database meanwhile: 18.5 s (16.4 s to 18.8 s, n=3)
       | openvswitch, CPU of RPC server and database meanwhile: 19.6 s (16.5 s to 22.2 s, n=3)
     - | enforced 10x sooner than openvswitch: 10.2x, met
       | ACTIVE at least as soon: 1.31x, met
     - **met**
   * - Agent restart to in sync
     - | fastsg, 100 members: 22.6 s (21.7 s to 23.4 s, n=2)
       | fastsg, 10,000 members: 25.9 s (24.5 s to 27.2 s, n=2)
       | fastsg, 5,000 members: 23.7 s (n=1)
       | openvswitch, 5,000 members: 60.6 s (n=1)
       | fastsg, bytes at 5,000: 596 kB (n=1)
       | openvswitch, bytes at 5,000: 10.7 MB (n=1)
     - | 10,000 members within 1.25x of 100: 1.15x, met
       | 10x fewer bytes than openvswitch: 18x, met
     - **met**
   * - Port creation through the API
     - | fastsg, latency, 1 client: 232 ms (157 ms to 464 ms, n=80)
       | openvswitch, latency, 1 client: 217 ms (162 ms to 477 ms, n=80)
       | fastsg, ports a second, 1 client: 4.32 (4.08 to 5, n=8)
       | openvswitch, ports a second, 1 client: 4.61 (3.88 to 5.56, n=8)
       | fastsg, latency, 4 clients: 492 ms (180 ms to 892 ms, n=160)
       | openvswitch, latency, 4 clients: 461 ms (176 ms to 767 ms, n=160)
       | fastsg, ports a second, 4 clients: 8.02 (6.26 to 8.57, n=8)
       | openvswitch, ports a second, 4 clients: 8.18 (7.48 to 10.3, n=8)
     - | latency at most 1.1x stock's, 1 client: 1.07x, met
       | throughput at least 0.9x stock's, 1 client: 0.937x, met
       | latency at most 1.1x stock's, 4 clients: 1.07x, met
       | throughput at least 0.9x stock's, 4 clients: 0.981x, met
     - **met**
   * - 1,000 simulated hosts following one group
     - | fastsg, commit to the last host: 450 ms (335 ms to 607 ms, n=6)
       | fastsg, the simulator's own CPU in that: 215 ms (156 ms to 257 ms, n=6)
       | fastsg, most messages to a host: 2 (n=1)
       | fastsg, end of the burst to the last host: 1.84 s (n=1)
       | fastsg, cores at rest: 0.554 (n=1)
       | fastsg, of which the RPC server: 0.431 (n=1)
       | fastsg, cores if the calls do nothing: 0.431 (n=1)
     - | the last has a change within 1 s: 450 ms, met
       | 1,000 changes coalesce into at most 100 messages: 2, met
       | under 0.25 cores at rest: 0.554, missed
     - **missed**
   * - Bytes for each change to a host that follows nothing changed
     - | fastsg, to that host: 0 B (n=1)
       | fastsg, to a follower: 524 B (n=1)
       | Neutron's Port fanout: 3.1 kB (n=1)
     - | 0 from fastsg: 0 B, met
     - **met**
   * - Agent memory
     - | fastsg, 100 members: 184 MB (n=1)
       | fastsg, 25,000 members: 197 MB (n=1)
       | fastsg, 50,000 members: 205 MB (n=1)
       | each member from 100 to 25,000: 518 B (n=1)
       | each member from 25,000 to 50,000: 331 B (n=1)
     - | under 1 kB a member: 424 B, met
       | linear: the second slope within 1.5x of the first: 0.64x, met
     - **met**
   * - Data path
     - | fastsg, connections a second, 1 group: 10,454 (9,706 to 12,026, n=5)
       | openvswitch, connections a second, 1 group: 10,586 (9,810 to 12,145, n=5)
       | fastsg, megaflows, 1 group: 5 (n=1)
       | openvswitch, megaflows, 1 group: 5 (n=1)
       | fastsg, connections a second, 50 groups: 11,059 (10,716 to 11,705, n=5)
       | openvswitch, connections a second, 50 groups: 10,308 (9,746 to 10,720, n=5)
       | fastsg, megaflows, 50 groups: 103 (n=1)
       | openvswitch, megaflows, 50 groups: 103 (n=1)
     - | rate at least 0.9x stock's, 1 group: 0.988x, met
       | megaflows at most 1.1x stock's, 1 group: 1x, met
       | rate at least 0.9x stock's, 50 groups: 1.07x, met
       | megaflows at most 1.1x stock's, 50 groups: 1x, met
     - **met**
