"""A short soak, and that its judgement can fail."""

import argparse

import pytest

from networking_fastsg.sandbox import soak
from networking_fastsg.sandbox.soak import report, sizes
from networking_fastsg.sandbox.soak.comparison import differences
from networking_fastsg.sandbox.soak.rounds import Round, Soak
from tests.faults.checks import Door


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
        *(f"compute{n}: {how} flow in table 113" for n in (1, 2) for how in ("missing", "surplus")),
    }


def test_a_short_soak(cloud, scene):
    short = Soak(scene, seed=1)
    for _ in range(3):
        print(report.of_round(short.play_round()))
    assert report.failures(short.rounds, differences(cloud)) == []
    assert short.churn.changes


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
