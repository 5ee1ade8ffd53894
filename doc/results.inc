cpu: 2 x AMD EPYC; memory: 24 GiB; load at the start: 1.59; Linux: 7.3.0-fc-v793; Python: 3.11.7; Neutron: 29.0.0; Open vSwitch: 3.1.0; OVN: 23.03.1.
Figures are medians, with the lowest and highest trial and the number of trials.
A negative time means that packets showed the change before the API replied.
The figures are merged from several runs. Only in the rows for port creation and for another
project's load were fastsg and its peer measured within an hour of each other; the other peers'
figures are from an earlier day, so their ratios are rough. The rows for restart and the data path
are wholly from that day, and predate the agent's loading in slices.

.. list-table::
   :header-rows: 1

   * - Measure
     - Figures
     - Targets
     - Verdict
   * - Member added or removed: API reply to first or last packet, 1,000 members
     - | fastsg: -10 ms (-22.9 ms to 3.3 ms, n=16)
       | openvswitch: 7.78 s (7.43 s to 8.25 s, n=3)
       | iptables_hybrid: 1.62 s (218 ms to 2.22 s, n=6)
       | fastsg, from the request: 171 ms (143 ms to 229 ms, n=16)
       | openvswitch, from the request: 8.01 s (7.62 s to 8.47 s, n=3), 46.8x
       | iptables_hybrid, from the request: 2.02 s (420 ms to 2.47 s, n=6), 11.8x
       | fastsg, from the commit: 31.2 ms (20.5 ms to 47.8 ms, n=16)
       | openvswitch, from the commit: 7.83 s (7.47 s to 8.29 s, n=3), 251x
       | iptables_hybrid, from the commit: 1.68 s (265 ms to 2.26 s, n=6), 53.8x
     - | 100x faster than openvswitch: 3,891x (-10 ms is counted as 2 ms), met
       | 20x faster than iptables_hybrid: 810x (-10 ms is counted as 2 ms), met
     - **met**
   * - The same from the database commit
     - | fastsg, 100 members: 40.4 ms (29 ms to 71.4 ms, n=16)
       | fastsg, 1,000 members: 31.2 ms (20.5 ms to 47.8 ms, n=16)
       | fastsg, 10,000 members: 32.3 ms (22.7 ms to 48.6 ms, n=16)
       | ovn, 100 members: 12.6 ms (8.3 ms to 32.1 ms, n=16)
       | ovn, 1,000 members: 61.8 ms (49.9 ms to 129 ms, n=16)
       | ovn, 10,000 members: 780 ms (672 ms to 1.01 s, n=16)
     - | ahead of OVN at 1,000: 1.98x, met
       | 10x faster than OVN at 10,000: 24.1x, met
       | 10,000 within 1.5x of 100: 0.8x, met
     - **met**
   * - Flow mods for it, and CPU of the agent and its helpers
     - | fastsg, flow mods: 1 (1 to 1, n=2)
       | openvswitch, flow mods: 9,282 (n=1)
       | ovn, flow mods: 2 (2 to 2, n=2)
       | fastsg, CPU: 15.2 ms (12.8 ms to 40.9 ms, n=16)
       | openvswitch, CPU: 13.8 s (13.4 s to 13.8 s, n=3)
       | iptables_hybrid, CPU: 1.93 s (598 ms to 3.48 s, n=6)
     - | 1 flow mod: 1, met
       | 100x less CPU than openvswitch: 908x, met
     - **met**
   * - One rule added to a 1,000-rule group with 80 ports
     - | fastsg, from the reply: 7.7 ms (-2.9 ms to 26.7 ms, n=16)
       | openvswitch, from the reply: 52 s (n=1)
       | fastsg, from the request: 3.43 s (2.53 s to 4.75 s, n=16)
       | openvswitch, from the request: 55.2 s (n=1), 16.1x
       | fastsg, from the commit: 38.6 ms (27.2 ms to 55.8 ms, n=16)
       | openvswitch, from the commit: 52 s (n=1), 1,347x
       | fastsg, flow mods: 1 (1 to 1, n=2)
       | openvswitch, flow mods: not measured
     - | only that rule's 1 flow: 1, met
       | 50x faster than openvswitch: 6,753x, met
     - **met**
   * - Port created and plugged into either group: plug to ACTIVE
     - | fastsg, 1,000 members: 177 ms (149 ms to 268 ms, n=16)
       | openvswitch, 1,000 members: 20.4 s (19.2 s to 21.1 s, n=3)
       | fastsg, 1,000 rules: 190 ms (141 ms to 236 ms, n=16)
       | openvswitch, 1,000 rules: 3.6 s (3.2 s to 3.6 s, n=3)
       | fastsg, CPU of RPC server and database meanwhile: 98.6 ms (80.2 ms to 123 ms, n=16)
     - | 20x faster than openvswitch, 1,000 members: 115x, met
       | 20x faster than openvswitch, 1,000 rules: 18.9x, missed
     - **missed**
   * - The same with a provider group and a cold tenant group, tenant_wait = 0
     - | fastsg, 4 rules: 179 ms (158 ms to 234 ms, n=7)
       | fastsg, 10,000 rules: 329 ms (224 ms to 362 ms, n=7)
       | fastsg, until the 10,000 rules are enforced: 2.28 s (1.88 s to 3.05 s, n=7)
     - | 10,000 rules within 1.25x of 4: 1.84x, missed
     - **missed**
   * - 80 ports created and plugged at once
     - | fastsg, all enforced: 448 ms (424 ms to 630 ms, n=3)
       | openvswitch, all enforced: 6.8 s (6.63 s to 7.84 s, n=3)
       | fastsg, all ACTIVE: 15.1 s (14 s to 15.6 s, n=3)
       | openvswitch, all ACTIVE: 26 s (22.9 s to 29.5 s, n=3)
       | fastsg, CPU of RPC server and database meanwhile: 14 s (13 s to 14.3 s, n=3)
       | openvswitch, CPU of RPC server and database meanwhile: 19.6 s (16.5 s to 22.2 s, n=3)
     - | enforced 10x sooner than openvswitch: 15.2x, met
       | ACTIVE at least as soon: 1.72x, met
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
     - | fastsg, latency, 1 client: 164 ms (138 ms to 444 ms, n=80)
       | openvswitch, latency, 1 client: 153 ms (130 ms to 406 ms, n=80)
       | fastsg, ports a second, 1 client: 5.95 (4.65 to 6.38, n=8)
       | openvswitch, ports a second, 1 client: 6.13 (5.65 to 6.84, n=8)
       | fastsg, latency, 4 clients: 394 ms (164 ms to 884 ms, n=160)
       | openvswitch, latency, 4 clients: 323 ms (146 ms to 754 ms, n=160)
       | fastsg, ports a second, 4 clients: 9.46 (7.24 to 10.8, n=8)
       | openvswitch, ports a second, 4 clients: 10.3 (9.55 to 12.9, n=8)
     - | latency at most 1.1x stock's, 1 client: 1.07x, met
       | throughput at least 0.9x stock's, 1 client: 0.972x, met
       | latency at most 1.1x stock's, 4 clients: 1.22x, missed
       | throughput at least 0.9x stock's, 4 clients: 0.914x, met
     - **missed**
   * - 1,000 simulated hosts following one group
     - | fastsg, commit to the last host: 340 ms (315 ms to 729 ms, n=6)
       | fastsg, the simulator's own CPU in that: 220 ms (205 ms to 262 ms, n=6)
       | fastsg, most messages to a host: 7 (n=1)
       | fastsg, end of the burst to the last host: 2.31 s (n=1)
       | fastsg, cores at rest: 0.583 (n=1)
       | fastsg, of which the RPC server: 0.427 (n=1)
       | fastsg, cores if the calls do nothing: 0.385 (n=1)
     - | the last has a change within 1 s: 340 ms, met
       | 1,000 changes coalesce into at most 100 messages: 7, met
       | under 0.25 cores at rest: 0.583, missed
     - **missed**
   * - Bytes for each change to a host that follows nothing changed
     - | fastsg, to that host: 0 B (n=1)
       | fastsg, to a follower: 524 B (n=1)
       | Neutron's Port fanout: 3.1 kB (n=1)
     - | 0 from fastsg: 0 B, met
     - **met**
   * - Agent memory
     - | fastsg, 100 members: 201 MB (n=1)
       | fastsg, 25,000 members: 205 MB (n=1)
       | fastsg, 50,000 members: 212 MB (n=1)
       | each member from 100 to 25,000: 158 B (n=1)
       | each member from 25,000 to 50,000: 298 B (n=1)
     - | under 1 kB a member: 228 B, met
       | linear: the second slope within 1.5x of the first: 1.89x, missed
     - **missed**
   * - Data path
     - | fastsg, connections a second, 1 group: 12,754 (11,231 to 14,629, n=5)
       | openvswitch, connections a second, 1 group: 12,335 (10,607 to 14,298, n=5)
       | fastsg, megaflows, 1 group: 5 (n=1)
       | openvswitch, megaflows, 1 group: 5 (n=1)
       | fastsg, connections a second, 50 groups: 12,668 (12,447 to 13,687, n=5)
       | openvswitch, connections a second, 50 groups: 11,608 (11,061 to 11,878, n=5)
       | fastsg, megaflows, 50 groups: 152 (n=1)
       | openvswitch, megaflows, 50 groups: 103 (n=1)
     - | rate at least 0.9x stock's, 1 group: 1.03x, met
       | megaflows at most 1.1x stock's, 1 group: 1x, met
       | rate at least 0.9x stock's, 50 groups: 1.09x, met
       | megaflows at most 1.1x stock's, 50 groups: 1.48x, missed
     - **missed**
   * - 10 cloud-wide denies, one with a block list for both directions
     - | fastsg, connections a second without them: 9,718 (8,089 to 13,182, n=9)
       | fastsg, with them, 100 addresses: 8,773 (6,195 to 14,781, n=9)
       | fastsg, with them, 50,000 addresses: 9,309 (5,564 to 12,359, n=3)
       | fastsg, megaflows, 100 addresses: 6 (n=1)
       | fastsg, megaflows, 50,000 addresses: 6 (n=1)
       | fastsg, from naming the long list until it is applied: 14.2 s (n=1)
       | fastsg, flow mods for one more address: 2 (n=1)
     - | rate at least 0.9x, 100 addresses: 0.903x, met
       | rate at least 0.9x, 50,000 addresses: 0.958x, met
       | no more megaflows for the long list: 1x, met
       | 1 flow for each direction: 2, met
     - **met**
   * - Another project loads 180,000 addresses, or churns: API reply to last packet, and plug to ACTIVE
     - | fastsg, revocation, quiet: 5.6 ms (-4.6 ms to 12.6 ms, n=16)
       | openvswitch, revocation, quiet: 663 ms (223 ms to 820 ms, n=3)
       | fastsg, the same from the request: 102 ms (71.3 ms to 130 ms, n=16)
       | fastsg, new port, quiet: 193 ms (130 ms to 366 ms, n=16)
       | openvswitch, new port, quiet: 1.49 s (1.12 s to 1.65 s, n=3)
       | fastsg, revocation, during the load: 37.8 ms (3.9 ms to 334 ms, n=29)
       | openvswitch, revocation, during the load: over 30 s (n=1)
       | fastsg, the same from the request: 167 ms (97.1 ms to 435 ms, n=29)
       | fastsg, new port, during the load: 281 ms (208 ms to 577 ms, n=28)
       | openvswitch, new port, during the load: over 30 s (n=1)
       | fastsg, revocation, during the churn: 2.4 ms (-9.2 ms to 59.7 ms, n=16)
       | openvswitch, revocation, during the churn: 1.64 s (1.43 s to 1.88 s, n=3)
       | fastsg, the same from the request: 473 ms (216 ms to 758 ms, n=16)
       | fastsg, new port, during the churn: 353 ms (234 ms to 632 ms, n=16)
       | openvswitch, new port, during the churn: 1.51 s (1.27 s to 2.15 s, n=3)
       | fastsg, until the load is enforced: 45.5 s (n=1)
       | openvswitch, until the load is enforced: over 90 s (n=1)
       | fastsg, the churn's requests a second: 6.02 (n=1)
       | openvswitch, the churn's requests a second: 17.1 (n=1)
     - | worst revocation within 0.5 s, quiet: 12.6 ms, met
       | worst revocation within 0.5 s, during the load: 334 ms, met
       | new port within 2x of quiet, during the load: 1.46x, met
       | worst revocation within 0.5 s, during the churn: 59.7 ms, met
       | new port within 2x of quiet, during the churn: 1.83x, met
     - **met**
