"""The flows by which every frame meets the verdict of each port that it leaves or enters.

    entry        from table 60: a wired port's frames go to egress, an uplink's to forwarding, and
                 all others are dropped
    egress       anti-spoofing, and then conntrack or the traffic that needs no rule
    forwarding   finds the ports and the uplink that a frame is for
    flooding     makes a copy for each port of a network
    ingress      conntrack or the traffic that needs no rule, for one receiving port
    classes      says which frames need no rule
    dhcp_nd      holds those against ranked groups
    quarantine   stops them at a port that is quarantined or closed
    extensions   lets the agent's other extensions have a frame only after its verdict

No flow here uses the switch's own forwarding, NORMAL, which knows nothing of verdicts. So a port
that has no flows can neither send nor receive.
"""
