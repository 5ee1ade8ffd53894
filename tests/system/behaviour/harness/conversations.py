"""Connections that are opened before a change and go on after it, held against the reference.

A packet that comes before the change has reached the switch alters what conntrack knows. So each
conversation is opened several times over, and each try after the change uses a copy of its own.
"""

import collections
import itertools
import time

from tests.system.behaviour.harness import frames
from tests.system.behaviour.harness.frame_sender import Probe
from tests.system.behaviour.harness.reference import Connections, Reference

# Seconds to wait before each try.
_PAUSES = (0.2, 0.5, 1.5, 4, 10)
# Conntrack forgets an idle connection after 30 s.
_LIFETIME = 25
_ALLOWED, _OTHERS, _TURNS = 14, 2, 4


class Conversations:
    def __init__(self, lab, random):
        self._lab, self._random = lab, random
        # Below the wire's own, and none that a rule names.
        self._source_ports = itertools.cycle(range(2000, 20000))
        self.counts = collections.Counter()

    def begin(self, candidates):
        rules = Reference(self._lab.api)
        usable = [p for p in dict.fromkeys(candidates) if _can_be_answered(p.packet)]
        allowed = [p for p in usable if rules.allows(p.sender.id, p.receiver.id, p.packet)]
        self._openers = allowed[:_ALLOWED] + usable[:_OTHERS]
        self._began = time.monotonic()
        self._copies = [
            [opener.but(source_port=next(self._source_ports)) for opener in self._openers]
            for _ in _PAUSES
        ]
        self._known = Connections()
        everything = [probe for copy in self._copies for probe in copy]
        # The last change may still be on its way. These are of no use then.
        self._astray = self._wrong(rules, everything)

    def go_on(self, successors):
        """`successors` has the station that now stands for each."""
        rules = Reference(self._lab.api)
        turns = [[self._random.random() < 0.6 for _ in self._openers] for _ in range(_TURNS)]
        for pause, copy in zip(_PAUSES, self._copies, strict=True):
            time.sleep(pause)
            openers = [None if p in self._astray else _handed_over(p, successors) for p in copy]
            wrong, counts = set(), collections.Counter()
            for is_reply in turns:
                pairs = zip(openers, is_reply, strict=True)
                probes = [p.reply() if back else p for p, back in pairs if p]
                wrong |= self._wrong(rules, probes, counts)
            if not wrong:
                self.counts += counts
                return
            if time.monotonic() > self._began + _LIFETIME:
                self.counts["steps that took too long"] += 1
                return
        raise AssertionError(f"wrong verdicts in conversations: {wrong}, with the turns {turns}")

    def _wrong(self, rules, probes, counts=None):
        passing = {
            p for p in probes if self._known.passes(rules, p.sender.id, p.receiver.id, p.packet)
        }
        if counts is not None:
            counts.update("passed" if probe in passing else "dropped" for probe in probes)
        arrived = self._lab.wire.passing(probes, forget=False)
        return (passing - arrived) | (self._lab.wire.glimpsed - passing)


def _can_be_answered(packet):
    is_echo = (packet.protocol, packet.port) == frames.ECHO[packet.version]
    return packet.protocol == frames.UDP or (is_echo and not packet.size)


def _handed_over(probe, successors):
    """None if a MAC that it uses is no longer that port's, since the switch would flood it."""
    ends = successors[probe.sender], successors[probe.receiver]
    for end, mac in zip(ends, (probe.packet.source_mac, probe.packet.destination_mac), strict=True):
        if mac not in [it["mac_address"] for it in (end.port, *end.port["allowed_address_pairs"])]:
            return None
    return Probe(*ends, probe.packet)
