"""No bundle lets a packet pass that every state of the API since the last confirmed one forbids."""

import logging

import pytest

from tests.pipeline.leaks import History, shrink_limits
from tests.pipeline.policy import PACKETS

SEEDS = 60


@pytest.mark.parametrize("seed", range(SEEDS))
def test_history(seed, monkeypatch, caplog):
    shrink_limits(monkeypatch.setattr)
    history = History(seed, monkeypatch.setattr)
    for _ in history.run():
        assert not history.leaks
        assert [*filter(history.passes, PACKETS)] == [*filter(history.policy.allows, PACKETS)]
        host = history.agent.host
        assert history.agent.switch.flows == host.ledger.flows
        assert not (host.ports.waiting or host.ports.behind or host.workshop.busy)
    assert history.checked
    assert not [it.getMessage() for it in caplog.records if it.levelno >= logging.ERROR]
