cpu: 2 x AMD EPYC; memory: 24 GiB; load at the start: 1.73; Linux: 7.3.0-fc-v793; Python: 3.11.7; Neutron: 29.0.0; Open vSwitch: 3.1.0; OVN: 23.03.1.
Figures are medians, with the lowest and highest trial and the number of trials.
A negative time means that packets showed the change before the API replied.
The figures are merged from 3 runs.

.. list-table::
   :header-rows: 1

   * - Measure
     - Figures
     - Targets
     - Verdict
   * - Member added or removed: API reply to first or last packet, 1,000 members
     - | fastsg: -37.4 ms (-50.5 ms to -26 ms, n=16)
       | openvswitch: 6.16 s (5.93 s to 6.64 s, n=3)
       | iptables_hybrid: 1.33 s (272 ms to 1.87 s, n=6)
       | fastsg, from the request: 181 ms (159 ms to 539 ms, n=16)
       | openvswitch, from the request: 6.4 s (6.12 s to 6.82 s, n=3), 35.3x
       | iptables_hybrid, from the request: 1.55 s (490 ms to 2.06 s, n=6), 8.58x
       | fastsg, from the commit: 18.1 ms (12.6 ms to 26.5 ms, n=16)
       | openvswitch, from the commit: 6.21 s (5.97 s to 6.67 s, n=3), 342x
       | iptables_hybrid, from the commit: 1.37 s (313 ms to 1.92 s, n=6), 75.7x
     - | 100x faster than openvswitch: 3,082x (-37.4 ms is counted as 2 ms), met
       | 20x faster than iptables_hybrid: 665x (-37.4 ms is counted as 2 ms), met
     - **met**
   * - The same from the database commit
     - | fastsg, 100 members: 15.2 ms (10 ms to 38 ms, n=16)
       | fastsg, 1,000 members: 18.1 ms (12.6 ms to 26.5 ms, n=16)
       | fastsg, 10,000 members: 15.9 ms (13.5 ms to 25.1 ms, n=16)
       | ovn, 100 members: 8.6 ms (4.9 ms to 23.4 ms, n=16)
       | ovn, 1,000 members: 36.9 ms (29.7 ms to 47.5 ms, n=16)
       | ovn, 10,000 members: 484 ms (433 ms to 669 ms, n=16)
     - | ahead of OVN at 1,000: 2.03x, met
       | 10x faster than OVN at 10,000: 30.5x, met
       | 10,000 within 1.5x of 100: 1.04x, met
     - **met**
   * - Flow mods for it, and CPU of the agent and its helpers
     - | fastsg, flow mods: 1 (1 to 1, n=2)
       | openvswitch, flow mods: 9,282 (n=1)
       | ovn, flow mods: 2 (2 to 2, n=2)
       | fastsg, CPU: 17.2 ms (13.7 ms to 40.3 ms, n=16)
       | openvswitch, CPU: 10.7 s (10.5 s to 10.7 s, n=3)
       | iptables_hybrid, CPU: 1.22 s (565 ms to 2 s, n=6)
     - | 1 flow mod: 1, met
       | 100x less CPU than openvswitch: 623x, met
     - **met**
   * - One rule added to a 1,000-rule group with 80 ports
     - | fastsg, from the reply: -15 ms (-26.1 ms to 194 ms, n=16)
       | openvswitch, from the reply: 87.8 s (n=1)
       | fastsg, from the request: 7.15 s (5.29 s to 8.38 s, n=16)
       | openvswitch, from the request: 91.5 s (n=1), 12.8x
       | fastsg, from the commit: 28.1 ms (20.1 ms to 231 ms, n=16)
       | openvswitch, from the commit: 87.8 s (n=1), 3,125x
       | fastsg, flow mods: 1 (1 to 1, n=2)
       | openvswitch, flow mods: not measured
     - | only that rule's 1 flow: 1, met
       | 50x faster than openvswitch: 43,901x (-15 ms is counted as 2 ms), met
     - **met**
   * - Port created and plugged into either group: plug to ACTIVE
     - | fastsg, 1,000 members: 202 ms (175 ms to 476 ms, n=16)
       | openvswitch, 1,000 members: 18.9 s (18.8 s to 19.9 s, n=3)
       | fastsg, 1,000 rules: 254 ms (220 ms to 604 ms, n=16)
       | openvswitch, 1,000 rules: 2.08 s (1.42 s to 2.36 s, n=3)
     - | 20x faster than openvswitch, 1,000 members: 93.6x, met
       | 20x faster than openvswitch, 1,000 rules: 8.19x, missed
     - **missed**
   * - The same with a provider group and a cold tenant group, tenant_wait = 0
     - | fastsg, 4 rules: 180 ms (168 ms to 221 ms, n=3)
       | fastsg, 10,000 rules: 201 ms (196 ms to 250 ms, n=3)
       | fastsg, until the 10,000 rules are enforced: 2.34 s (1.96 s to 2.38 s, n=3)
     - | 10,000 rules within 1.25x of 4: 1.12x, met
     - **met**
   * - 80 ports created and plugged at once
     - | fastsg, all enforced: 3.06 s (n=1)
       | openvswitch, all enforced: 6.66 s (n=1)
       | fastsg, all ACTIVE: 19.5 s (n=1)
       | openvswitch, all ACTIVE: 21.4 s (n=1)
       | fastsg, CPU of RPC server and database meanwhile: 17.5 s (n=1)
       | openvswitch, CPU of RPC server and database meanwhile: 15.9 s (n=1)
     - | enforced 10x sooner than openvswitch: 2.17x, missed
       | ACTIVE at least as soon: 1.1x, met
     - **missed**
   * - Agent restart to in sync
     - | fastsg, 100 members: 23.7 s (23.1 s to 24.3 s, n=2)
       | fastsg, 10,000 members: 25.1 s (22.9 s to 27.3 s, n=2)
       | fastsg, 5,000 members: 22.8 s (n=1)
       | openvswitch, 5,000 members: 70.7 s (n=1)
       | fastsg, bytes at 5,000: 595 kB (n=1)
       | openvswitch, bytes at 5,000: 10.7 MB (n=1)
     - | 10,000 members within 1.25x of 100: 1.06x, met
       | 10x fewer bytes than openvswitch: 18x, met
     - **met**
   * - Port creation through the API
     - | fastsg, latency, 1 client: 239 ms (184 ms to 575 ms, n=30)
       | openvswitch, latency, 1 client: 188 ms (162 ms to 253 ms, n=30)
       | fastsg, ports a second, 1 client: 3.93 (n=1)
       | openvswitch, ports a second, 1 client: 5.23 (n=1)
       | fastsg, latency, 4 clients: 431 ms (320 ms to 754 ms, n=60)
       | openvswitch, latency, 4 clients: 385 ms (211 ms to 733 ms, n=60)
       | fastsg, ports a second, 4 clients: 8.41 (n=1)
       | openvswitch, ports a second, 4 clients: 9.53 (n=1)
     - | latency at most 1.1x stock's, 1 client: 1.28x, missed
       | throughput at least 0.9x stock's, 1 client: 0.752x, missed
       | latency at most 1.1x stock's, 4 clients: 1.12x, missed
       | throughput at least 0.9x stock's, 4 clients: 0.883x, missed
     - **missed**
   * - 1,000 simulated hosts following one group
     - | fastsg, commit to the last host: 1.39 s (1.23 s to 1.93 s, n=6)
       | fastsg, the simulator's own CPU in that: 308 ms (266 ms to 419 ms, n=6)
       | fastsg, most messages to a host: 2 (n=1)
       | fastsg, end of the burst to the last host: 3.63 s (n=1)
       | fastsg, cores at rest: 0.749 (n=1)
       | fastsg, of which the RPC server: 0.53 (n=1)
     - | the last has a change within 1 s: 1.39 s, missed
       | 1,000 changes coalesce into at most 100 messages: 2, met
       | under 0.25 cores at rest: 0.749, missed
     - **missed**
   * - Bytes for each change to a host that follows nothing changed
     - | fastsg, to that host: 0 B (n=1)
       | fastsg, to a follower: 524 B (n=1)
       | Neutron's Port fanout: 3.1 kB (n=1)
     - | 0 from fastsg: 0 B, met
     - **met**
   * - Agent memory
     - | fastsg, 100 members: 181 MB (n=1)
       | fastsg, 25,000 members: 194 MB (n=1)
       | fastsg, 50,000 members: 199 MB (n=1)
       | each member from 100 to 25,000: 506 B (n=1)
       | each member from 25,000 to 50,000: 212 B (n=1)
     - | under 1 kB a member: 358 B, met
       | linear: the second slope within 1.5x of the first: 0.418x, met
     - **met**
   * - Data path
     - | fastsg, connections a second, 1 group: 18,673 (17,077 to 21,265, n=5)
       | openvswitch, connections a second, 1 group: 13,899 (12,243 to 15,169, n=5)
       | fastsg, megaflows, 1 group: 5 (n=1)
       | openvswitch, megaflows, 1 group: 5 (n=1)
       | fastsg, connections a second, 50 groups: 16,361 (15,590 to 17,382, n=5)
       | openvswitch, connections a second, 50 groups: 15,972 (14,838 to 19,070, n=5)
       | fastsg, megaflows, 50 groups: 103 (n=1)
       | openvswitch, megaflows, 50 groups: 103 (n=1)
     - | rate at least 0.9x stock's, 1 group: 1.34x, met
       | megaflows at most 1.1x stock's, 1 group: 1x, met
       | rate at least 0.9x stock's, 50 groups: 1.02x, met
       | megaflows at most 1.1x stock's, 50 groups: 1x, met
     - **met**
