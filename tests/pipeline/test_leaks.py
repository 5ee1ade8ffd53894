"""No bundle lets a packet pass that every state of the API since the last confirmed one forbids."""

import logging
import os

import pytest

from networking_fastsg.pipeline.ordering.holds import Holds
from tests.pipeline.simulation.leaks import History, shrink_limits
from tests.pipeline.simulation.policy import PACKETS

# More seeds are for a run by hand.
SEEDS = int(os.environ.get("FASTSG_LEAK_SEEDS", 55))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_history(seed, monkeypatch, caplog):
    shrink_limits(monkeypatch.setattr)
    history = History(seed, monkeypatch.setattr)
    for _ in history.run():
        assert not history.leaks
        assert [*filter(history.passes, PACKETS)] == [*filter(history.policy.allows, PACKETS)]
        host = history.agent.host
        assert history.agent.switch.flows == host.desired.flows
        assert not (host.ports.waiting or host.ports.behind or host.set_loader.busy)
    assert history.checked
    assert not [it.getMessage() for it in caplog.records if it.levelno >= logging.ERROR]


def test_the_histories_find_leaks_if_widenings_do_not_wait(monkeypatch):
    shrink_limits(monkeypatch.setattr)
    monkeypatch.setattr(Holds, "stops", lambda *_: False)
    histories = (History(seed, monkeypatch.setattr) for seed in range(SEEDS))
    assert any(history.leaks for history in histories for _ in history.run())
