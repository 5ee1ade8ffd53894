"""The soak's report, options and load, without a cloud."""

import os
import pathlib

import pytest

from networking_fastsg.sandbox.machine import processes
from networking_fastsg.sandbox.waiting import wait_until
from tools.soak import load, report, sizes
from tools.soak.__main__ import make_parser
from tools.soak.rounds import Round


def test_the_report_names_the_faults_that_healed_late():
    times = [("quick", 15), ("slow", 3), ("slow", 15.1)]
    _, quick, slow, _, late, _ = report.summary([Round(*it, 0, 0, 0, [], {}) for it in times])
    assert quick.split()[:7] == ["quick", "1", "/", "1", "1", "/", "1"]
    assert slow.split()[:7] == ["slow", "2", "/", "2", "1", "/", "2"]
    assert late == "Faults that took over 15 s to heal: slow"


def rounds_with(name, values):
    return [Round("a fault", 1, 100, 0, 0, [], {name: value}) for value in values]


@pytest.mark.parametrize(
    ("name", "values", "verdict"),
    [
        ("agent MB", [100, 140, 150, 150] + [151, 150] * 4, []),
        ("agent MB", range(150, 174, 2), ["agent MB grew"]),
        ("entries", [90, 110, 100] * 4, []),
        ("markers", range(0, 120, 10), ["markers grew"]),
    ],
)
def test_growth_fails_a_soak_but_warming_up_does_not(name, values, verdict):
    assert len(values) == sizes.FEWEST_SAMPLES
    assert report.failures(rounds_with(name, values), {}) == verdict


def test_a_difference_fails_a_soak():
    assert report.failures(rounds_with("flows", [1]), {"surplus flow": 2}) == ["surplus flow (2)"]


@pytest.mark.parametrize("minutes", ["0", "-1", "nan", "inf", "long"])
def test_a_bad_length_is_refused(minutes, capsys):
    with pytest.raises(SystemExit):
        make_parser().parse_args(["--minutes", minutes])
    assert "not a positive number of minutes" in capsys.readouterr().err


@pytest.mark.parametrize("tasks", ["-1", "1.5", "many"])
def test_a_bad_load_is_refused(tasks, capsys):
    with pytest.raises(SystemExit):
        make_parser().parse_args(["--load", tasks])
    assert "not a whole number of tasks" in capsys.readouterr().err


def test_busy_processes_make_up_the_load_and_end_with_it(monkeypatch):
    def children():
        pids = [int(path.name) for path in pathlib.Path("/proc").glob("[0-9]*")]
        return {pid for pid in pids if processes.stat(pid)[1:2] == [str(os.getpid())]}

    monkeypatch.setattr(load, "_runnable", lambda: 1)
    before = children()
    with load.held_at(2) as measured:
        wait_until(lambda: len(children() - before) == 2, "two busy processes")
    assert measured
    assert children() <= before
