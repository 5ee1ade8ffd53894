"""A short soak, and that its judgement can fail."""

import argparse
import os
import pathlib

import pytest

from networking_fastsg.sandbox.machine import processes
from networking_fastsg.sandbox.waiting import wait_until
from tests.system.faults.checks import Door
from tools import soak
from tools.soak import load, report, sizes
from tools.soak.comparison import differences
from tools.soak.expected import NeutronTables
from tools.soak.rounds import Round, Soak
from tools.soak.spelling import SPELLINGS


def test_the_comparison_sees_a_change_that_was_never_published(cloud, scene, recovers):
    door = Door(scene).open()
    move = "UPDATE securitygrouprules SET protocol = %s WHERE id = %s"
    cloud.database.sql(move, "tcp", door.rule["id"])
    found = differences(cloud)
    door.revoke()
    recovers()

    rules = f"rules:{scene.group['id']}"
    assert found.keys() == {
        f"{rules}: entry not published",
        f"{rules}: surplus entry published",
        *(
            f"compute{n}: {how} flow in table {table}"
            for n in (1, 2)
            for how in ("missing", "surplus")
            for table in (113, 118)
        ),
    }


def test_what_is_expected_does_not_depend_on_how_an_id_is_spelled(cloud, scene):
    with cloud.database.transaction() as cursor:
        plain = NeutronTables(cursor)
        for table, column, spelling in (
            ("securitygrouprules", "security_group_id", "upper case"),
            ("securitygrouprules", "remote_group_id", "accents"),
            ("securitygroupportbindings", "security_group_id", "accents"),
        ):
            odd = SPELLINGS[spelling](scene.group["id"])
            respell = f"UPDATE {table} SET {column} = %s WHERE {column} = %s"
            cursor.execute(respell, (odd, scene.group["id"]))
        respelled = NeutronTables(cursor)
        cursor.connection.rollback()
    assert respelled.sets == plain.sets


def test_a_short_soak_fails_only_for_the_deny_that_is_taken_off_in_its_last_round(cloud, scene):
    short, label = Soak(scene, seed=1, huge_size=500), "short deny on the first host"
    for _ in range(2):
        print(report.of_round(short.play_round()))
    for group in short.denials[label].groups:
        cloud.api.update("security_group", group["id"], provider_ports=[])
    last = short.play_round()
    found = differences(cloud)
    short.lift_denies()
    print(report.of_round(last), *report.summary(short.rounds), *report.of_changes(short), sep="\n")
    assert report.failures(short.rounds, found) == [
        f"{last.fault}: {last.leaked} forbidden packets got past the {label}"
    ]
    assert [it.changes.total() for it in short.denials.values()] == [3 * 10, 3 * 10, 3 * 6]
    assert all(it.during_faults and it.path.passes(timeout=60) for it in short.denials.values())
    assert all(actor.changes for actor in short.actors.values())
    assert short.hostile_api.accepted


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
    parser = argparse.ArgumentParser()
    soak.add_arguments(parser)
    with pytest.raises(SystemExit):
        parser.parse_args(["--minutes", minutes])
    assert "not a positive number of minutes" in capsys.readouterr().err


@pytest.mark.parametrize("tasks", ["-1", "1.5", "many"])
def test_a_bad_load_is_refused(tasks, capsys):
    parser = argparse.ArgumentParser()
    soak.add_arguments(parser)
    with pytest.raises(SystemExit):
        parser.parse_args(["--load", tasks])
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
