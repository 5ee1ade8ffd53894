cpu: 2 x AMD EPYC; memory: 24 GiB; load at the start: 0.92; profile: plain; datapath: userspace; Linux: 7.3.0-fc-v793; Python: 3.11.7; Neutron: 29.0.0; Open vSwitch: 3.1.0; OVN: 23.03.1.
Figures are medians, with the worst trial and the number of trials.
Times are from the API request, unless the row says otherwise.

.. list-table::
   :header-rows: 1

   * - Measure
     - Figures
     - Targets
     - Verdict
   * - A member joins or leaves, to its first or last packet
     - | openvswitch, 1,000 members: 5.09 s (worst 5.69 s, n=3)
       | fastsg, 1,000 members: 97.8 ms (worst 148 ms, n=16)
       | iptables_hybrid, 1,000 members: 1.62 s (worst 2.35 s, n=6)
       | fastsg, 50,000 members: 120 ms (worst 433 ms, n=16)
       | fastsg, 100 members: 118 ms (worst 173 ms, n=16)
     - | 1,000 members, 80x better than openvswitch: 52.1x, missed
       | 50,000 within 1.5x of 100: 1.02x, met
     - **missed**
   * - The same from the database commit
     - | ovn, 1,000 members: 50 ms (worst 61 ms, n=16)
       | fastsg, 1,000 members: 30.7 ms (worst 47.8 ms, n=16)
       | ovn, 10,000 members: 542 ms (worst 710 ms, n=16)
       | fastsg, 10,000 members: 46.6 ms (worst 59.6 ms, n=16)
       | fastsg, 50,000 members: 39.9 ms (worst 378 ms, n=16)
       | fastsg, 100 members: 38.8 ms (worst 69.4 ms, n=16)
     - | 1,000 members, 1x better than ovn: 1.63x, met
       | 10,000 members, 10x better than ovn: 11.6x, met
       | 50,000 within 1.5x of 100: 1.03x, met
     - **met**
   * - Flow mods for it, and CPU of the agent and its helpers
     - | fastsg, flow mods: 1 (worst 1, n=2)
       | openvswitch, flow mods: 9,282 (n=1)
       | ovn, flow mods: 2 (worst 2, n=2)
       | openvswitch, CPU: 10.3 s (worst 10.7 s, n=3)
       | fastsg, CPU: 13.4 ms (worst 22 ms, n=16)
     - | 1 flow mod: 1, met
       | CPU, 100x better than openvswitch: 774x, met
     - **met**
   * - One rule added to 1,000 rules on 80 ports, to its first packet
     - | openvswitch, enforced: 80 s (n=1)
       | fastsg, enforced: 103 ms (worst 123 ms, n=16)
       | fastsg, flow mods: 2 (worst 2, n=2)
     - | enforced, 200x better than openvswitch: 775x, met
       | its own 2 flows: 2, met
     - **met**
   * - Requests about a group of 1,000 rules, to the API's reply
     - | openvswitch, create a port: 2.73 s (worst 3.28 s, n=8)
       | fastsg, create a port: 158 ms (worst 711 ms, n=8)
       | openvswitch, move a port into it: 2.56 s (worst 3.48 s, n=8)
       | fastsg, move a port into it: 73.9 ms (worst 145 ms, n=8)
       | openvswitch, show it: 2.45 s (worst 3.68 s, n=8)
       | fastsg, show it: 95.7 ms (worst 103 ms, n=8)
       | openvswitch, list it: 208 ms (worst 554 ms, n=8)
       | fastsg, list it: 97.3 ms (worst 115 ms, n=8)
       | openvswitch, create 1,000 rules at once: 105 s (n=1)
       | fastsg, create 1,000 rules at once: 1.64 s (worst 1.94 s, n=3)
       | openvswitch, add an address to 10,000: 3.31 s (worst 3.98 s, n=8)
       | fastsg, add an address to 10,000: 340 ms (worst 458 ms, n=8)
     - | create a port, 8x better than openvswitch: 17.3x, met
       | move a port into it, 8x better than openvswitch: 34.7x, met
       | show it, 5x better than openvswitch: 25.7x, met
       | list it, 5x better than openvswitch: 2.14x, missed
       | create 1,000 rules at once, 10x better than openvswitch: 63.7x, met
       | add an address to 10,000, 5x better than openvswitch: 9.73x, met
     - **missed**
   * - A port is created and plugged, to ACTIVE
     - | openvswitch, 1,000 rules: 5.97 s (worst 6.44 s, n=3)
       | fastsg, 1,000 rules: 396 ms (worst 1.08 s, n=16)
       | openvswitch, 1,000 members: 14.3 s (worst 15 s, n=3)
       | fastsg, 1,000 members: 354 ms (worst 612 ms, n=16)
       | fastsg, 1,000 rules, from the plug: 142 ms (worst 774 ms, n=16)
       | openvswitch, 1,000 rules, from the plug: 2.26 s (worst 3.59 s, n=3)
     - | 1,000 rules, 20x better than openvswitch: 15.1x, missed
       | 1,000 members, 20x better than openvswitch: 40.3x, met
     - **missed**
   * - From the plug, with a provider group and a cold tenant group, tenant_wait = 0
     - | fastsg, 10,000 rules: 280 ms (worst 285 ms, n=7)
       | fastsg, 4 rules: 179 ms (worst 220 ms, n=7)
       | fastsg, until the 10,000 rules are enforced: 3.6 s (worst 4.05 s, n=7)
     - | 10,000 rules within 1.25x of 4: 1.56x, missed
     - **missed**
   * - 80 ports at once, from the plug
     - | openvswitch, all enforced: 5.64 s (worst 5.84 s, n=3)
       | fastsg, all enforced: 521 ms (worst 633 ms, n=3)
       | openvswitch, all ACTIVE: 20.3 s (worst 22.7 s, n=3)
       | fastsg, all ACTIVE: 4.24 s (worst 5.09 s, n=3)
       | fastsg, CPU of RPC server and database meanwhile: 2.96 s (worst 3.42 s, n=3)
       | openvswitch, CPU of RPC server and database meanwhile: 14.8 s (worst 17.8 s, n=3)
     - | all enforced, 10x better than openvswitch: 10.8x, met
       | all ACTIVE, 3x better than openvswitch: 4.8x, met
     - **met**
   * - Agent restart, to in sync
     - | openvswitch, 1,000 members: 30.7 s (n=1)
       | fastsg, 1,000 members: 8.04 s (worst 8.67 s, n=2)
       | fastsg, 10,000 members: 8.92 s (worst 9.63 s, n=2)
       | fastsg, 100 members: 7.22 s (worst 7.45 s, n=2)
       | openvswitch, bytes at 5,000: 10.7 MB (n=1)
       | fastsg, bytes at 5,000: 565 kB (n=1)
     - | 1,000 members, 3x better than openvswitch: 3.82x, met
       | 10,000 within 1.25x of 100: 1.24x, met
       | bytes at 5,000, 10x better than openvswitch: 19x, met
     - **met**
   * - Creating a port in a small group, to the API's reply
     - | fastsg, 1 client: 148 ms (worst 212 ms, n=80)
       | openvswitch, 1 client: 186 ms (worst 422 ms, n=80)
       | fastsg, 4 clients: 326 ms (worst 749 ms, n=160)
       | openvswitch, 4 clients: 351 ms (worst 654 ms, n=160)
       | fastsg, ports by 4 clients: 11.1/s (worst 10.2/s, n=8)
       | openvswitch, ports by 4 clients: 10.8/s (worst 8.33/s, n=8)
     - | 1 client, at most 1x stock's: 0.793x, met
       | 4 clients, at most 1x stock's: 0.93x, met
       | ports by 4 clients, at least 0.9x stock's: 1.03x, met
     - **met**
   * - 1,000 simulated hosts following one group
     - | fastsg, to the last host: 428 ms (worst 546 ms, n=6)
       | fastsg, the simulator's own CPU in that: 218 ms (worst 257 ms, n=6)
       | fastsg, most messages to a host: 9 (n=1)
       | fastsg, end of the burst to the last host: 2.68 s (n=1)
       | fastsg, cores at rest: 0.612 (n=1)
       | fastsg, cores if the calls do nothing: 0.398 (n=1)
     - | the last has a change within 1 s: 428 ms, met
       | a message for 10 of 1,000 changes: 9, met
     - **met**
   * - Bytes for each change to a host that follows nothing changed
     - | fastsg, to that host: 0 B (n=1)
       | fastsg, to a follower: 522 B (n=1)
       | fastsg, Neutron's own Port fanout: 3.1 kB (n=1)
     - | 0 from fastsg: 0 B, met
     - **met**
   * - Agent memory
     - | fastsg, 100 members: 225 MB (n=1)
       | fastsg, 25,000 members: 218 MB (n=1)
       | fastsg, 50,000 members: 226 MB (n=1)
       | each member from 100 to 50,000: 13 B (n=1)
       | each member from 25,000 to 50,000: 313 B (n=1)
       | each member from 100 to 25,000: -289 B (n=1)
     - | at most 1 kB a member: 13 B, met
       | linear: the second slope within 1.5x of the first: no ratio, missed
     - **missed**
   * - Data path
     - | fastsg, connections, 1 group: 13,617/s (worst 11,876/s, n=16)
       | openvswitch, connections, 1 group: 13,555/s (worst 11,032/s, n=16)
       | fastsg, megaflows, 1 group: 5 (n=1)
       | openvswitch, megaflows, 1 group: 5 (n=1)
       | fastsg, connections, 50 groups: 12,989/s (worst 10,553/s, n=16)
       | openvswitch, connections, 50 groups: 13,093/s (worst 10,453/s, n=16)
       | fastsg, megaflows, 50 groups: 152 (n=1)
       | openvswitch, megaflows, 50 groups: 103 (n=1)
     - | connections, 1 group, at least 0.9x stock's: 1x, met
       | megaflows, 1 group, at most 1.1x stock's: 1x, met
       | connections, 50 groups, at least 0.9x stock's: 0.992x, met
       | megaflows, 50 groups, at most 1.1x stock's: 1.48x, missed
     - **missed**
   * - 10 cloud-wide denies, one with a block list for both directions
     - | fastsg, 100 addresses: 12,751/s (worst 11,064/s, n=9)
       | fastsg, connections without them: 11,311/s (worst 9,568/s, n=9)
       | fastsg, 50,000 addresses: 10,900/s (worst 9,065/s, n=9)
       | fastsg, megaflows, 50,000 addresses: 6 (n=1)
       | fastsg, megaflows, 100 addresses: 6 (n=1)
       | fastsg, from naming the long list until it is applied: 13.4 s (n=1)
       | fastsg, flow mods for one more address: 2 (n=1)
     - | rate at least 0.9x, 100 addresses: 1.13x, met
       | rate at least 0.9x, 50,000 addresses: 0.964x, met
       | no more megaflows for the long list: 1x, met
       | 1 flow for each direction: 2, met
     - **met**
   * - Multicast that a rule admits, to the ports of one host
     - | fastsg, copies delivered, 80 receivers: 100% (worst 100%, n=16)
       | openvswitch, copies delivered, 80 receivers: 100% (worst 100%, n=16)
       | fastsg, extra copies, 80 receivers: 0 (worst 0, n=16)
       | fastsg, frames to all 80 receivers: 3,139/s (worst 2,913/s, n=16)
       | openvswitch, frames to all 80 receivers: 3,369/s (worst 3,153/s, n=16)
       | fastsg, copies delivered, 1,000 receivers: 100% (worst 100%, n=16)
       | openvswitch, copies delivered, 1,000 receivers: 100% (worst 100%, n=16)
       | fastsg, extra copies, 1,000 receivers: 0 (worst 0, n=16)
       | fastsg, frames to all 1,000 receivers: 213/s (worst 190/s, n=16)
       | openvswitch, frames to all 1,000 receivers: 204/s (worst 178/s, n=16)
     - | every copy, 80 receivers: 100%, met
       | none twice, 80 receivers: 0, met
       | every copy, 1,000 receivers: 100%, met
       | none twice, 1,000 receivers: 0, met
     - **met**
   * - Another project loads 180,000 addresses, or churns: API reply to last packet, and plug to ACTIVE
     - | fastsg, revocation, quiet: 6.5 ms (worst 28 ms, n=16)
       | openvswitch, revocation, quiet: 778 ms (worst 1.89 s, n=3)
       | fastsg, that from the request, quiet: 62.1 ms (worst 116 ms, n=16)
       | fastsg, new port, quiet: 89.5 ms (worst 184 ms, n=16)
       | openvswitch, new port, quiet: 1.1 s (worst 1.31 s, n=3)
       | fastsg, revocation, load: 34 ms (worst 266 ms, n=35)
       | openvswitch, revocation, load: over 30 s (n=1)
       | fastsg, that from the request, load: 128 ms (worst 337 ms, n=35)
       | fastsg, new port, load: 208 ms (worst 484 ms, n=34)
       | openvswitch, new port, load: over 30 s (n=1)
       | fastsg, revocation, churn: 18.5 ms (worst 52.6 ms, n=16)
       | openvswitch, revocation, churn: 954 ms (worst 1.21 s, n=3)
       | fastsg, that from the request, churn: 203 ms (worst 325 ms, n=16)
       | fastsg, new port, churn: 176 ms (worst 258 ms, n=16)
       | openvswitch, new port, churn: 1.25 s (worst 1.48 s, n=3)
       | fastsg, until the load is enforced: 38 s (n=1)
       | openvswitch, until the load is enforced: over 90 s (n=1)
       | fastsg, the churn's requests: 13/s (n=1)
       | openvswitch, the churn's requests: 12.5/s (n=1)
     - | worst revocation within 0.5 s, quiet: 28 ms, met
       | worst revocation within 0.5 s, load: 266 ms, met
       | worst revocation within 0.5 s, churn: 52.6 ms, met
       | new port within 2x of quiet, load: 2.33x, missed
       | new port within 2x of quiet, churn: 1.97x, met
     - **missed**
