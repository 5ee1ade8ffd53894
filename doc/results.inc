cpu: 2 x AMD EPYC; memory: 24 GiB; load at the start: 1.06; profile: plain; datapath: userspace; Linux: 7.3.0-fc-v793; Python: 3.11.7; Neutron: 29.0.0; Open vSwitch: 3.1.0; OVN: 23.03.1.
Figures are medians, with the worst trial and the number of trials.
Times are from the API request, unless the row says otherwise.
The figures for 50,000 members, a host that follows nothing, and memory are from a second run, half an
hour later. The last three rows are from earlier runs, before the :doc:`shortcuts <shortcuts>`.

.. list-table::
   :header-rows: 1

   * - Measure
     - Figures
     - Targets
     - Verdict
   * - A member joins or leaves, to its first or last packet
     - | openvswitch, 1,000 members: 5.81 s (worst 6.25 s, n=3)
       | fastsg, 1,000 members: 138 ms (worst 295 ms, n=16)
       | iptables_hybrid, 1,000 members: 1.03 s (worst 1.88 s, n=6)
       | fastsg, 50,000 members: 245 ms (worst 412 ms, n=16)
       | fastsg, 100 members: 284 ms (worst 746 ms, n=16)
     - | 1,000 members, 80x better than openvswitch: 42.1x, missed
       | 50,000 within 1.5x of 100: 0.863x, met
     - **missed**
   * - The same from the database commit
     - | ovn, 1,000 members: 49.9 ms (worst 59.6 ms, n=16)
       | fastsg, 1,000 members: 36.2 ms (worst 82.9 ms, n=16)
       | ovn, 10,000 members: 634 ms (worst 693 ms, n=16)
       | fastsg, 10,000 members: 60.3 ms (worst 118 ms, n=16)
       | fastsg, 50,000 members: 49.6 ms (worst 113 ms, n=16)
       | fastsg, 100 members: 72.3 ms (worst 117 ms, n=16)
     - | 1,000 members, 1x better than ovn: 1.38x, met
       | 10,000 members, 10x better than ovn: 10.5x, met
       | 50,000 within 1.5x of 100: 0.686x, met
     - **met**
   * - Flow mods for it, and CPU of the agent and its helpers
     - | fastsg, flow mods: 1 (worst 1, n=2)
       | openvswitch, flow mods: 9,282 (n=1)
       | ovn, flow mods: 2 (worst 2, n=2)
       | openvswitch, CPU: 9.71 s (worst 9.75 s, n=3)
       | fastsg, CPU: 16.4 ms (worst 40.4 ms, n=16)
     - | 1 flow mod: 1, met
       | CPU, 100x better than openvswitch: 593x, met
     - **met**
   * - One rule added to 1,000 rules on 80 ports, to its first packet
     - | openvswitch, enforced: 45.4 s (n=1)
       | fastsg, enforced: 153 ms (worst 209 ms, n=16)
       | fastsg, flow mods: 2 (worst 2, n=2)
     - | enforced, 200x better than openvswitch: 297x, met
       | its own 2 flows: 2, met
     - **met**
   * - Requests about a group of 1,000 rules, to the API's reply
     - | openvswitch, create a port: 2.5 s (worst 4.56 s, n=8)
       | fastsg, create a port: 390 ms (worst 1.1 s, n=8)
       | openvswitch, move a port into it: 4.11 s (worst 4.94 s, n=8)
       | fastsg, move a port into it: 180 ms (worst 322 ms, n=8)
       | openvswitch, show it: 3.88 s (worst 4.84 s, n=8)
       | fastsg, show it: 72.5 ms (worst 101 ms, n=8)
       | openvswitch, list it: 151 ms (worst 457 ms, n=8)
       | fastsg, list it: 62.2 ms (worst 77.9 ms, n=8)
       | openvswitch, create 1,000 rules at once: 121 s (n=1)
       | fastsg, create 1,000 rules at once: 1.91 s (worst 2.23 s, n=3)
       | openvswitch, add an address to 10,000: 3.74 s (worst 4.04 s, n=8)
       | fastsg, add an address to 10,000: 329 ms (worst 641 ms, n=8)
     - | create a port, 8x better than openvswitch: 6.42x, missed
       | move a port into it, 8x better than openvswitch: 22.8x, met
       | show it, 5x better than openvswitch: 53.6x, met
       | list it, 5x better than openvswitch: 2.42x, missed
       | create 1,000 rules at once, 10x better than openvswitch: 63.4x, met
       | add an address to 10,000, 5x better than openvswitch: 11.4x, met
     - **missed**
   * - A port is created and plugged, to ACTIVE
     - | openvswitch, 1,000 rules: 3.99 s (worst 4.94 s, n=3)
       | fastsg, 1,000 rules: 802 ms (worst 1.44 s, n=16)
       | openvswitch, 1,000 members: 17.3 s (worst 18.3 s, n=3)
       | fastsg, 1,000 members: 744 ms (worst 868 ms, n=16)
       | fastsg, 1,000 rules, from the plug: 244 ms (worst 898 ms, n=16)
       | openvswitch, 1,000 rules, from the plug: 1.42 s (worst 2.68 s, n=3)
     - | 1,000 rules, 20x better than openvswitch: 4.98x, missed
       | 1,000 members, 20x better than openvswitch: 23.3x, met
     - **missed**
   * - From the plug, with a provider group and a cold tenant group, tenant_wait = 0
     - | fastsg, 10,000 rules: 354 ms (worst 502 ms, n=7)
       | fastsg, 4 rules: 193 ms (worst 262 ms, n=7)
       | fastsg, until the 10,000 rules are enforced: 3.12 s (worst 3.76 s, n=7)
     - | 10,000 rules within 1.25x of 4: 1.83x, missed
     - **missed**
   * - 80 ports at once, from the plug
     - | openvswitch, all enforced: 6.56 s (worst 7.27 s, n=3)
       | fastsg, all enforced: 506 ms (worst 781 ms, n=3)
       | openvswitch, all ACTIVE: 28.9 s (worst 41.1 s, n=3)
       | fastsg, all ACTIVE: 19 s (worst 20.9 s, n=3)
       | fastsg, CPU of RPC server and database meanwhile: 17 s (worst 18.1 s, n=3)
       | openvswitch, CPU of RPC server and database meanwhile: 23 s (worst 24.9 s, n=3)
     - | all enforced, 10x better than openvswitch: 13x, met
       | all ACTIVE, 3x better than openvswitch: 1.52x, missed
     - **missed**
   * - Agent restart, to in sync
     - | openvswitch, 1,000 members: 36.5 s (n=1)
       | fastsg, 1,000 members: 14.6 s (worst 14.8 s, n=2)
       | fastsg, 10,000 members: 17.1 s (worst 17.3 s, n=2)
       | fastsg, 100 members: 12.9 s (worst 13 s, n=2)
       | openvswitch, bytes at 5,000: 10.7 MB (n=1)
       | fastsg, bytes at 5,000: 605 kB (n=1)
     - | 1,000 members, 3x better than openvswitch: 2.49x, missed
       | 10,000 within 1.25x of 100: 1.32x, missed
       | bytes at 5,000, 10x better than openvswitch: 17.7x, met
     - **missed**
   * - Creating a port in a small group, to the API's reply
     - | fastsg, 1 client: 202 ms (worst 374 ms, n=80)
       | openvswitch, 1 client: 179 ms (worst 407 ms, n=80)
       | fastsg, 4 clients: 306 ms (worst 609 ms, n=160)
       | openvswitch, 4 clients: 288 ms (worst 782 ms, n=160)
       | fastsg, ports by 4 clients: 12.2/s (worst 8.84/s, n=8)
       | openvswitch, ports by 4 clients: 12.8/s (worst 9.32/s, n=8)
     - | 1 client, at most 1x stock's: 1.13x, missed
       | 4 clients, at most 1x stock's: 1.06x, missed
       | ports by 4 clients, at least 0.9x stock's: 0.95x, met
     - **missed**
   * - 1,000 simulated hosts following one group
     - | fastsg, to the last host: 455 ms (worst 548 ms, n=6)
       | fastsg, the simulator's own CPU in that: 122 ms (worst 152 ms, n=6)
       | fastsg, most messages to a host: 3 (n=1)
       | fastsg, end of the burst to the last host: 2.04 s (n=1)
       | fastsg, cores at rest: 0.58 (n=1)
       | fastsg, cores if the calls do nothing: 0.512 (n=1)
     - | the last has a change within 1 s: 455 ms, met
       | a message for 10 of 1,000 changes: 3, met
     - **met**
   * - Bytes for each change to a host that follows nothing changed
     - | fastsg, to that host: 0 B (n=1)
       | fastsg, to a follower: 524 B (n=1)
       | fastsg, Neutron's own Port fanout: 3.1 kB (n=1)
     - | 0 from fastsg: 0 B, met
     - **met**
   * - Agent memory
     - | fastsg, 100 members: 202 MB (n=1)
       | fastsg, 25,000 members: 208 MB (n=1)
       | fastsg, 50,000 members: 211 MB (n=1)
       | each member from 100 to 50,000: 176 B (n=1)
       | each member from 25,000 to 50,000: 105 B (n=1)
       | each member from 100 to 25,000: 247 B (n=1)
     - | at most 1 kB a member: 176 B, met
       | linear: the second slope within 1.5x of the first: 0.423x, met
     - **met**
   * - Data path
     - | fastsg, connections, 1 group: 12,754/s (worst 11,231/s, n=5)
       | openvswitch, connections, 1 group: 12,335/s (worst 10,607/s, n=5)
       | fastsg, megaflows, 1 group: 5 (n=1)
       | openvswitch, megaflows, 1 group: 5 (n=1)
       | fastsg, connections, 50 groups: 12,668/s (worst 12,447/s, n=5)
       | openvswitch, connections, 50 groups: 11,608/s (worst 11,061/s, n=5)
       | fastsg, megaflows, 50 groups: 152 (n=1)
       | openvswitch, megaflows, 50 groups: 103 (n=1)
     - | connections, 1 group, at least 0.9x stock's: 1.03x, met
       | megaflows, 1 group, at most 1.1x stock's: 1x, met
       | connections, 50 groups, at least 0.9x stock's: 1.09x, met
       | megaflows, 50 groups, at most 1.1x stock's: 1.48x, missed
     - **missed**
   * - 10 cloud-wide denies, one with a block list for both directions
     - | fastsg, connections without them: 9,718/s (worst 8,089/s, n=9)
       | fastsg, 100 addresses: 8,773/s (worst 6,195/s, n=9)
       | fastsg, 50,000 addresses: 9,309/s (worst 5,564/s, n=3)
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
     - | fastsg, revocation, quiet: 5.6 ms (worst 12.6 ms, n=16)
       | openvswitch, revocation, quiet: 663 ms (worst 820 ms, n=3)
       | fastsg, the same from the request: 102 ms (worst 130 ms, n=16)
       | fastsg, new port, quiet: 193 ms (worst 366 ms, n=16)
       | openvswitch, new port, quiet: 1.49 s (worst 1.65 s, n=3)
       | fastsg, revocation, during the load: 37.8 ms (worst 334 ms, n=29)
       | openvswitch, revocation, during the load: over 30 s (n=1)
       | fastsg, the same from the request: 167 ms (worst 435 ms, n=29)
       | fastsg, new port, during the load: 281 ms (worst 577 ms, n=28)
       | openvswitch, new port, during the load: over 30 s (n=1)
       | fastsg, revocation, during the churn: 2.4 ms (worst 59.7 ms, n=16)
       | openvswitch, revocation, during the churn: 1.64 s (worst 1.88 s, n=3)
       | fastsg, the same from the request: 473 ms (worst 758 ms, n=16)
       | fastsg, new port, during the churn: 353 ms (worst 632 ms, n=16)
       | openvswitch, new port, during the churn: 1.51 s (worst 2.15 s, n=3)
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
