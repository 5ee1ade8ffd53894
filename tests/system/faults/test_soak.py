"""A short soak, and that its judgement can fail."""

import time

from networking_fastsg.sandbox import wait_until
from networking_fastsg.sandbox.machine import fabric
from tests.system.faults.checks import Door
from tools.soak import report
from tools.soak.comparison import differences
from tools.soak.expected import NeutronTables
from tools.soak.rounds import Soak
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


def test_frames_that_a_stalled_switch_has_no_room_for_are_counted(scene):
    before = scene.unread_frames()
    with scene.allowed.traffic(0.001, established=True) as traffic:
        with scene.home.switch.vswitchd.paused():
            wait_until(lambda: scene.unread_frames() - before, "the switch's socket to overflow")
        traffic.first_passed(after=time.monotonic())
    assert traffic.lost
    assert (scene.home.host, fabric.PHYSNET) in scene.unread_frames() - before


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
