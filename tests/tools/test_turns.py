"""The runner, for measures in which two clouds take turns."""

import contextlib
import types

import pytest

from networking_fastsg.sandbox.errors import SandboxError
from tools.bench import replies, runner
from tools.bench.plan import QUICK, Measure, System
from tools.bench.results import Results

OURS, STOCK = System.FASTSG, System.OPENVSWITCH


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Takes each system's samples, or the error in place of one. Returns what happened."""

    def run(trials):
        events = []

        @contextlib.contextmanager
        def cloud(system, plan):
            try:
                yield types.SimpleNamespace(system=system)
            finally:
                events.append((system, "down"))

        def measure(stage, record):
            try:
                for trial in trials[stage.system]:
                    if isinstance(trial, Exception):
                        raise trial
                    events.append((stage.system, trial))
                    record(show=trial)
                    yield
            finally:
                events.append((stage.system, "tidied"))

        monkeypatch.setattr(runner, "neutron_stage", cloud)
        monkeypatch.setattr(replies, "requests", measure)
        path = tmp_path / "bench.json"
        runner.Runner(Results(QUICK), path, print).run(list(System), [Measure.REQUESTS])
        return events, Results.load(path)

    return run


def test_they_alternate_and_the_one_with_more_trials_finishes(run):
    events, results = run({OURS: [1, 3, 5, 6], STOCK: [2, 4]})
    assert [what for _, what in events if isinstance(what, int)] == [1, 2, 3, 4, 5, 6]
    assert results.get(OURS, "requests/show") == [1, 3, 5, 6]
    assert results.get(STOCK, "requests/show") == [2, 4]


def test_a_failure_voids_both_and_each_tidies_up_while_its_cloud_runs(run):
    events, results = run({OURS: [1, 3, 5], STOCK: [2, SandboxError("no reply")]})
    for system in (OURS, STOCK):
        assert "no reply" in results.failures[f"{system} requests"]
        assert results.get(system, "requests/show") == []
        assert events.index((system, "tidied")) < events.index((system, "down"))
