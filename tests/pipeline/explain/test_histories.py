"""A host's verdict against its flows after every bundle, while changes are held or half made."""

import collections

import pytest

from networking_fastsg.model.packet import Packet, PortAddresses
from networking_fastsg.pipeline.explain.verdicts import explain
from networking_fastsg.pipeline.explain.views import PortView
from tests.pipeline.simulation.leaks import History, shrink_limits
from tests.pipeline.simulation.policy import PACKETS

ADDRESSES = PortAddresses.of({"mac_address": "fa:16:3e:00:00:01", "fixed_ips": ["192.0.2.1"]})


class Questioned(History):
    def __init__(self, seed, set_attribute):
        super().__init__(seed, set_attribute)
        self.said, self.wrong = collections.Counter(), []
        self.agent.switch.after_bundle = self._ask

    def _ask(self, _changes):
        host = self.agent.host
        # A host gives no verdict while its switch lacks some flow.
        if self.agent.switch.flows != host.desired.flows:
            return
        for wiring in host.ports.wired.values():
            view = PortView.of(host, wiring, _packet(PACKETS[0]).direction)
            for sent in (it for it in PACKETS if it.ofport == wiring.port.ofport):
                answer = explain(view, ADDRESSES, _packet(sent))
                self.said[answer.allowed] += 1
                if answer.allowed not in (None, self.passes(sent)):
                    self.wrong.append(f"{sent}: {answer.text}")


def _packet(sent):
    _, peer, port = sent
    asked = {"direction": "egress", "peer": str(peer), "protocol": "tcp", "port": str(port)}
    return Packet.parse(asked, ADDRESSES)


@pytest.mark.parametrize("seed", range(10))
def test_a_verdict_is_what_the_flows_do_or_is_undecided(seed, monkeypatch):
    shrink_limits(monkeypatch.setattr)
    history = Questioned(seed, monkeypatch.setattr)
    for _ in history.run():
        assert not history.wrong
    assert history.said[None] < history.said[True] + history.said[False]
