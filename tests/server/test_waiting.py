"""How much of an API process's time tenants can spend on waiting for hosts."""

import contextlib
import types

import pytest

from networking_fastsg.server import waiting


def member(project):
    return types.SimpleNamespace(is_admin=False, project_id=project)


class Process:
    """It has one thread and a clock of its own. A request takes 50 ms besides its wait."""

    def __init__(self):
        self.now = self.waited = 0.0
        self.allowance = waiting.Allowance(lambda: self.now)

    def serve(self, caller, seconds=waiting.LONGEST):
        self.now += 0.05
        with self.allowance.wait(caller) as may_wait:
            self.now += seconds * may_wait
            self.waited += seconds * may_wait
        return may_wait


@pytest.mark.parametrize(("projects", "share"), [(1, 1 / 20), (100, 1 / 5)])
def test_endless_requests_wait_for_a_bounded_share_of_the_time(projects, share):
    process = Process()
    for number in range(20_000):
        process.serve(member(number % projects))
    assert process.waited / process.now == pytest.approx(share, rel=0.1)


def test_one_project_does_not_use_up_anothers_waits_and_short_ones_are_free():
    process = Process()
    for _ in range(50):
        assert sum(process.serve(member("loud")) for _ in range(20)) <= 2
        assert process.serve(member("quiet"), seconds=0.05)


def test_few_tenants_wait_at_once_and_an_admin_still_may():
    allowance = Process().allowance
    with contextlib.ExitStack() as waits:

        def waiting_at_once(callers):
            return sum(waits.enter_context(allowance.wait(it)) for it in callers)

        assert waiting_at_once([member("loud")] * 50) == 2
        assert waiting_at_once(map(member, range(50))) == 3
        assert waiting_at_once([types.SimpleNamespace(is_admin=True)]) == 1
    assert waiting_at_once([member("loud")]) == 1
