cpu: 2 x AMD EPYC; memory: 24 GiB; load at the start: 1.53; profile: plain; datapath: userspace; Linux: 7.3.0-fc-v793; Python: 3.11.7; Neutron: 29.0.0; Open vSwitch: 3.1.0; OVN: 23.03.1.
Figures are medians, with the worst trial and the number of trials.
Times are from the API request, unless the row says otherwise.
The figures are merged from 2 runs.

.. list-table::
   :header-rows: 1

   * - Measure
     - Figures
     - Targets
     - Verdict
   * - A member joins or leaves, to its first or last packet
     - | fastsg, 1,000 members: 92.1 ms (worst 121 ms, n=16)
       | openvswitch, only the reply, its agent paused: 102 ms (worst 133 ms, n=16)
       | openvswitch, 1,000 members: 4.92 s (worst 6.59 s, n=3)
       | iptables_hybrid, 1,000 members: 1.33 s (worst 1.76 s, n=6)
       | fastsg, 50,000 members: 104 ms (worst 133 ms, n=16)
       | fastsg, 100 members: 98.6 ms (worst 128 ms, n=16)
     - | 1,000 members, within stock's reply alone: 0.9x, met
       | 50,000 within 1.5x of 100: 1.06x, met
     - **met**
   * - The same from the database commit
     - | ovn, 1,000 members: 44.4 ms (worst 86.7 ms, n=16)
       | fastsg, 1,000 members: 33 ms (worst 47.2 ms, n=16)
       | ovn, 10,000 members: 576 ms (worst 760 ms, n=16)
       | fastsg, 10,000 members: 27.8 ms (worst 45.9 ms, n=16)
       | fastsg, 50,000 members: 30.1 ms (worst 38.8 ms, n=16)
       | fastsg, 100 members: 34.2 ms (worst 54 ms, n=16)
     - | 1,000 members, 1x better than ovn: 1.35x, met
       | 10,000 members, 10x better than ovn: 20.7x, met
       | 50,000 within 1.5x of 100: 0.88x, met
     - **met**
   * - Flow mods for it, and CPU of the agent and its helpers
     - | fastsg, flow mods: 1 (worst 1, n=2)
       | openvswitch, flow mods: 9,282 (n=1)
       | ovn, flow mods: 2 (worst 2, n=2)
       | openvswitch, CPU: 9.36 s (worst 10.1 s, n=3)
       | fastsg, CPU: 7.6 ms (worst 35 ms, n=16)
     - | 1 flow mod: 1, met
       | CPU, 100x better than openvswitch: 1,229x, met
     - **met**
   * - One rule added to 1,000 rules on 80 ports, to its first packet
     - | openvswitch, enforced: 123 s (n=1)
       | fastsg, enforced: 72.1 ms (worst 81.9 ms, n=16)
       | fastsg, flow mods: 2 (worst 2, n=2)
     - | enforced, 200x better than openvswitch: 1,707x, met
       | its own 2 flows: 2, met
     - **met**
   * - Requests about a group of 1,000 rules, to the API's reply
     - | openvswitch, create a port: 1.77 s (worst 2.08 s, n=8)
       | fastsg, create a port: 148 ms (worst 488 ms, n=8)
       | openvswitch, move a port into it: 2.52 s (worst 2.93 s, n=8)
       | fastsg, move a port into it: 108 ms (worst 153 ms, n=8)
       | openvswitch, show it: 2.43 s (worst 4.25 s, n=8)
       | fastsg, show it: 87.9 ms (worst 118 ms, n=8)
       | fastsg, list it: 72.6 ms (worst 96.7 ms, n=8)
       | openvswitch, list it: 163 ms (worst 435 ms, n=8)
       | openvswitch, create 1,000 rules at once: 125 s (n=1)
       | fastsg, create 1,000 rules at once: 1.74 s (worst 1.77 s, n=3)
       | openvswitch, add an address to 10,000: 2.83 s (worst 3.35 s, n=8)
       | fastsg, add an address to 10,000: 78.5 ms (worst 135 ms, n=8)
     - | create a port, 8x better than openvswitch: 11.9x, met
       | move a port into it, 8x better than openvswitch: 23.3x, met
       | show it, 5x better than openvswitch: 27.6x, met
       | create 1,000 rules at once, 10x better than openvswitch: 71.6x, met
       | add an address to 10,000, 5x better than openvswitch: 36.1x, met
     - **met**
   * - Addresses in one request
     - | openvswitch, 2,000 addresses, to the reply: 10.4 s (worst 10.7 s, n=3)
       | fastsg, 2,000 addresses, to the reply: 139 ms (worst 202 ms, n=3)
       | fastsg, 50,000 denied: 15.5 s (worst 16.9 s, n=2)
       | fastsg, 5,000 denied: 1.45 s (worst 1.46 s, n=2)
       | fastsg, 50,000, to the reply: 3.46 s (worst 3.55 s, n=2)
       | fastsg, 50,000 removed again: 16.2 s (worst 16.6 s, n=2)
     - | 2,000 addresses, to the reply, 100x better than openvswitch: 74.8x, missed
       | 50,000 within 12x of 5,000: 10.7x, met
     - **missed**
   * - A feed changes 100 of 50,000 addresses
     - | fastsg, address group sync: 6.04 s (worst 12.7 s, n=7)
       | fastsg, address group show: 4.96 s (worst 6.14 s, n=7)
     - | at most 2x as long as showing the group: 1.22x, met
     - **met**
   * - A port is created and plugged, to ACTIVE
     - | fastsg, 1,000 rules: 283 ms (worst 516 ms, n=16)
       | openvswitch, 1,000 rules: 3.73 s (worst 4.21 s, n=3)
       | openvswitch, 1,000 members: 13.5 s (worst 17.1 s, n=3)
       | fastsg, 1,000 members: 370 ms (worst 654 ms, n=16)
       | fastsg, 1,000 rules, from the plug: 94.3 ms (worst 115 ms, n=16)
       | openvswitch, 1,000 rules, from the plug: 1.62 s (worst 2.11 s, n=3)
     - | 1,000 members, 20x better than openvswitch: 36.5x, met
     - **met**
   * - From the plug, with a provider group and a cold tenant group, tenant_wait = 0
     - | fastsg, 10,000 rules: 142 ms (worst 278 ms, n=7)
       | fastsg, 4 rules: 104 ms (worst 124 ms, n=7)
       | fastsg, until the 10,000 rules are enforced: 1.95 s (worst 2.43 s, n=7)
     - | 10,000 rules within 1.25x of 4: 1.36x, missed
     - **missed**
   * - 80 ports at once, from the plug
     - | openvswitch, all enforced: 4.26 s (worst 4.87 s, n=3)
       | fastsg, all enforced: 312 ms (worst 343 ms, n=3)
       | openvswitch, all ACTIVE: 18.1 s (worst 18.6 s, n=3)
       | fastsg, all ACTIVE: 3.94 s (worst 4.36 s, n=3)
       | fastsg, CPU of RPC server and database meanwhile: 2.78 s (worst 3.13 s, n=3)
       | openvswitch, CPU of RPC server and database meanwhile: 13.9 s (worst 13.9 s, n=3)
     - | all enforced, 10x better than openvswitch: 13.7x, met
       | all ACTIVE, 3x better than openvswitch: 4.59x, met
     - **met**
   * - Agent restart, to in sync
     - | openvswitch, 1,000 members: 27.3 s (n=1)
       | fastsg, 1,000 members: 8.97 s (worst 9.22 s, n=2)
       | fastsg, 10,000 members: 7.7 s (worst 7.85 s, n=2)
       | fastsg, 100 members: 8.89 s (worst 9.12 s, n=2)
       | openvswitch, bytes at 5,000: 10.7 MB (n=1)
       | fastsg, bytes at 5,000: 567 kB (n=1)
     - | 1,000 members, 3x better than openvswitch: 3.04x, met
       | 10,000 within 1.25x of 100: 0.866x, met
       | bytes at 5,000, 10x better than openvswitch: 18.9x, met
     - **met**
   * - Creating a port in a small group, to the API's reply
     - | fastsg, 1 client: 122 ms (worst 165 ms, n=80)
       | openvswitch, 1 client: 131 ms (worst 321 ms, n=80)
       | fastsg, 4 clients: 238 ms (worst 584 ms, n=160)
       | openvswitch, 4 clients: 241 ms (worst 485 ms, n=160)
       | fastsg, ports by 4 clients: 15.3/s (worst 12.5/s, n=8)
       | openvswitch, ports by 4 clients: 15.8/s (worst 13.1/s, n=8)
     - | 1 client, at most 1x stock's: 0.928x, met
       | 4 clients, at most 1x stock's: 0.99x, met
       | ports by 4 clients, at least 0.9x stock's: 0.971x, met
     - **met**
   * - 1,000 simulated hosts following one group
     - | fastsg, to the last host: 363 ms (worst 669 ms, n=6)
       | fastsg, the simulator's own CPU in that: 151 ms (worst 410 ms, n=6)
       | fastsg, most messages to a host: 8 (n=1)
       | fastsg, end of the burst to the last host: 2.09 s (n=1)
       | fastsg, cores at rest: 0.503 (n=1)
       | fastsg, cores if the calls do nothing: 0.425 (n=1)
     - | the last has a change within 1 s: 363 ms, met
       | a message for 10 of 1,000 changes: 8, met
     - **met**
   * - Bytes for each change to a host that follows nothing changed
     - | fastsg, to that host: 0 B (n=1)
       | fastsg, to a follower: 522 B (n=1)
       | fastsg, the Port that a stock host gets: 3.1 kB (n=1)
     - | 0 bytes: 0 B, met
     - **met**
   * - Bytes for one VM's life, with 10 hosts in its group
     - | openvswitch, 1,000 hosts: 21 MB (worst 21 MB, n=3)
       | fastsg, 1,000 hosts: 42.1 kB (worst 44.5 kB, n=3)
       | fastsg, 100 hosts: 41.8 kB (worst 49.2 kB, n=3)
       | fastsg, what l2population adds on VXLAN: 4.91 MB (n=1)
       | openvswitch, what l2population adds on VXLAN: 4.91 MB (n=1)
     - | 1,000 hosts, 300x better than openvswitch: 498x, met
       | 1,000 hosts within 1.2x of 100: 1.01x, met
     - **met**
   * - An agent, while 5,000 ports come and go elsewhere
     - | fastsg, cpu, busy: 1.34% (n=1)
       | fastsg, cpu, idle: 1.98% (n=1)
       | openvswitch, cpu, busy: 8.76% (n=1)
       | openvswitch, cpu, idle: 0.754% (n=1)
       | fastsg, memory, busy: 182 MB (n=1)
       | fastsg, memory, idle: 182 MB (n=1)
       | openvswitch, memory, busy: 193 MB (n=1)
       | openvswitch, memory, idle: 175 MB (n=1)
     - | cpu within 1.1x of idle: 0.678x, met
       | memory within 1.1x of idle: 1x, met
     - **met**
   * - A quarantine, to the port's last packet
     - | fastsg, 325 ports and 50 denies: 221 ms (worst 256 ms, n=8)
       | fastsg, 30 ports and 5 denies: 155 ms (worst 239 ms, n=8)
       | fastsg, the agent's CPU, 325 ports and 50 denies: 95.2 ms (worst 149 ms, n=8)
       | fastsg, the agent's CPU, 30 ports and 5 denies: 45 ms (worst 91.6 ms, n=8)
     - | the larger host within 1.5x: 1.43x, met
     - **met**
   * - Agent memory
     - | fastsg, 100 members: 223 MB (n=1)
       | fastsg, 25,000 members: 224 MB (n=1)
       | fastsg, 50,000 members: 231 MB (n=1)
       | each member from 100 to 50,000: 161 B (n=1)
       | each member from 25,000 to 50,000: 287 B (n=1)
       | each member from 100 to 25,000: 34 B (n=1)
     - | at most 1 kB a member: 161 B, met
       | linear: the second slope within 1.5x of the first: 8.43x, missed
     - **missed**
   * - Data path
     - | fastsg, connections, 1 group: 16,604/s (worst 14,395/s, n=16)
       | openvswitch, connections, 1 group: 16,885/s (worst 15,457/s, n=16)
       | fastsg, megaflows, 1 group: 5 (n=1)
       | openvswitch, megaflows, 1 group: 5 (n=1)
       | fastsg, connections, 50 groups: 15,252/s (worst 12,492/s, n=16)
       | openvswitch, connections, 50 groups: 15,410/s (worst 14,223/s, n=16)
       | fastsg, megaflows, 50 groups: 152 (n=1)
       | openvswitch, megaflows, 50 groups: 103 (n=1)
     - | connections, 1 group, at least 0.9x stock's: 0.983x, met
       | megaflows, 1 group, at most 1.1x stock's: 1x, met
       | connections, 50 groups, at least 0.9x stock's: 0.99x, met
       | megaflows, 50 groups, at most 1.1x stock's: 1.48x, missed
     - **missed**
   * - 10 cloud-wide denies, one with a block list for both directions
     - | fastsg, 100 addresses: 15,212/s (worst 14,074/s, n=9)
       | fastsg, connections without them: 15,023/s (worst 12,322/s, n=9)
       | fastsg, 50,000 addresses: 15,211/s (worst 14,451/s, n=9)
       | fastsg, megaflows, 50,000 addresses: 6 (n=1)
       | fastsg, megaflows, 100 addresses: 6 (n=1)
       | fastsg, from naming the long list until it is applied: 11.8 s (n=1)
       | fastsg, flow mods for one more address: 2 (n=1)
     - | rate at least 0.9x, 100 addresses: 1.01x, met
       | rate at least 0.9x, 50,000 addresses: 1.01x, met
       | no more megaflows for the long list: 1x, met
       | 1 flow for each direction: 2, met
     - **met**
   * - Traffic records, on against off
     - | fastsg, connections, on: 13,891/s (worst 11,215/s, n=15)
       | fastsg, connections, off: 13,033/s (worst 10,746/s, n=15)
       | fastsg, megaflows of a scan of 60,000 ports, on: 2 (worst 2, n=3)
       | fastsg, megaflows of a scan of 60,000 ports, off: 2 (worst 2, n=3)
       | fastsg, the agent's share of a core in it, on: 3.27% (worst 3.49%, n=3)
       | fastsg, the agent's share of a core in it, off: 2.15% (worst 2.43%, n=3)
       | fastsg, its packets recorded or counted: 100% (worst 100%, n=3)
       | fastsg, another project's revocation during a scan: 80.5 ms (worst 133 ms, n=7)
       | fastsg, that on a quiet host: 73.6 ms (worst 80.7 ms, n=7)
       | fastsg, a question to 1,000 simulated hosts: 2.31 s (worst 2.44 s, n=3)
       | fastsg, silent hosts: 0 (worst 0, n=3)
     - | connections at least 0.95x: 1.07x, met
       | megaflows at most 2x: 1x, met
       | at most 5% of a core: 3.27%, met
       | every host answers: 0, met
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
     - | fastsg, revocation, quiet: 12.8 ms (worst 24.6 ms, n=16)
       | openvswitch, revocation, quiet: 1.59 s (worst 1.97 s, n=3)
       | fastsg, that from the request, quiet: 65.3 ms (worst 99.6 ms, n=16)
       | fastsg, new port, quiet: 94.5 ms (worst 161 ms, n=16)
       | openvswitch, new port, quiet: 410 ms (worst 1.02 s, n=3)
       | fastsg, revocation, load: 37.1 ms (worst 129 ms, n=37)
       | openvswitch, revocation, load: over 30 s (n=1)
       | fastsg, that from the request, load: 97.6 ms (worst 260 ms, n=37)
       | fastsg, new port, load: 174 ms (worst 514 ms, n=37)
       | openvswitch, new port, load: over 30 s (n=1)
       | fastsg, revocation, churn: 34.3 ms (worst 87.1 ms, n=16)
       | openvswitch, revocation, churn: 787 ms (worst 1.23 s, n=3)
       | fastsg, that from the request, churn: 200 ms (worst 390 ms, n=16)
       | fastsg, new port, churn: 195 ms (worst 396 ms, n=16)
       | openvswitch, new port, churn: 1.94 s (worst 2.52 s, n=3)
       | fastsg, until the load is enforced: 35.7 s (n=1)
       | openvswitch, until the load is enforced: over 90 s (n=1)
       | fastsg, the churn's requests: 13.6/s (n=1)
       | openvswitch, the churn's requests: 23.2/s (n=1)
     - | worst revocation within 0.5 s, quiet: 24.6 ms, met
       | worst revocation within 0.5 s, load: 129 ms, met
       | worst revocation within 0.5 s, churn: 87.1 ms, met
       | new port within 2x of quiet, load: 1.85x, met
       | new port within 2x of quiet, churn: 2.06x, missed
     - **missed**
