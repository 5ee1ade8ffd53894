"""Random groups, rules, priorities, members, fragments and connections, against the reference.

The API's verdict is held against the packets too, also for the traffic that needs no rule.

FASTSG_SEEDS names other seeds, like ``FASTSG_SEEDS="7 8 9"``.
"""

import os

import pytest

from tests.system.behaviour.harness.history import History


@pytest.mark.parametrize("seed", os.environ.get("FASTSG_SEEDS", "1").split())
def test_a_random_history_agrees_with_the_reference(lab, seed):
    History(lab, int(seed), ports=6).run(steps=16, probes=600)
