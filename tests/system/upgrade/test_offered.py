"""What the release offered is still there: names and defaults, and the benchmark's files."""

import json

import pytest

from tests.system.upgrade import offered
from tools.bench import report
from tools.bench.results import Results

REMOVED = {"entry points": set(), "options": {"[fastsg] stateless"}, "policies": set()}


@pytest.fixture(scope="module")
def offers(released, current):
    return [version.python(offered.__file__) for version in (released, current)]


@pytest.mark.parametrize("kind", REMOVED)
def test_names_and_defaults_are_kept(offers, kind):
    before, now = (offer[kind] for offer in offers)
    assert before
    assert before.keys() - now.keys() == REMOVED[kind]
    kept = before.keys() & now.keys()
    assert {name: now[name] for name in kept} == {name: before[name] for name in kept}


def test_a_released_benchmark_file_loads(released, tmp_path):
    write = """
import pathlib, sys
from networking_fastsg.sandbox.bench import plan, results
run = results.Results(plan.Plan())
run.add("fastsg", "member/1000", from_request=0.146, from_reply=-0.002)
run.save(path := pathlib.Path(sys.argv[1]))
print(path.read_text())
"""
    written = released.python("-c", write, path := tmp_path / "bench.json")
    loaded = Results.load(path)
    assert "fastsg, 1,000 members: 146 ms" in report.text(loaded)
    loaded.save(path)
    again = json.loads(path.read_text())
    assert again["plan"].items() >= written.pop("plan").items()
    assert again.items() >= written.items()
