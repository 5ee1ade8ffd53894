"""When the limiter reads and writes, and what it reports, on the real core."""

import types

import pytest

from networking_fastsg.agent.compat.privileged import ProgramError
from networking_fastsg.agent.connection_limits import limiter
from networking_fastsg.agent.rpc import health
from networking_fastsg.pipeline.connection_limits import Table, Zone
from networking_fastsg.pipeline.problems import Problem
from tests.agent.test_questions import SSH, asking
from tests.pipeline.explain.test_verdicts import PORT, A, host_with, ssh
from tests.pipeline.simulation.host import make_port

SIZE = 1_000


class Datapath:
    def __init__(self):
        self.limits, self.entries, self.readings, self.error = {}, {}, 0, None

    def read(self):
        self.readings += 1
        if self.error:
            raise self.error
        zones = {
            zone: Zone(limit, self.entries.get(zone, 0)) for zone, limit in self.limits.items()
        }
        return Table(SIZE, sum(self.entries.values()), zones)

    def set_limits(self, limits):
        self.limits |= limits

    def remove_limits(self, zones):
        for zone in zones:
            del self.limits[zone]


class Scene:
    def __init__(self):
        self.rig = host_with([A], {f"rules:{A}": [ssh()]})
        self.host, self.datapath = self.rig.host, Datapath()
        engine = types.SimpleNamespace(read=self._run, change=self._run)
        self.look = limiter.Limiter(engine, self.datapath).look
        self.look(0)

    def _run(self, job):
        return job(self.host, 0)

    def reason(self, **asked):
        return asking(self.host).answer(PORT, SSH | asked).reason

    def problems(self):
        return health.of(self.host, types.SimpleNamespace(failing=False), False).problems


@pytest.fixture(autouse=True)
def run_dir(monkeypatch, tmp_path):
    monkeypatch.setenv("OVS_RUNDIR", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(("entries", "readings"), [(10, 2), (500, 6)])
def test_it_reads_seldom_unless_a_zone_nears_its_limit(entries, readings):
    scene = Scene()
    scene.datapath.entries[1] = entries
    for quarter in range(1, 40):
        scene.look(quarter / 4)
    assert scene.datapath.readings == readings


def test_a_new_zone_and_a_new_switch_get_limits_at_once(run_dir):
    scene = Scene()
    scene.rig.wire(make_port("new", 6, [], 2, "other"), make_port("open", 7, None, 3, "x"))
    scene.look(0.25)
    assert scene.datapath.limits == {1: 800, 2: 800}
    scene.datapath.limits.clear()
    (run_dir / "ovs-vswitchd.7.ctl").touch()
    scene.look(0.5)
    assert scene.datapath.limits == {1: 800, 2: 800}


def test_a_limit_goes_when_its_zone_has_drained():
    scene = Scene()
    scene.datapath.entries[1] = 5
    scene.host.unwire(PORT, 0)
    scene.look(1)
    assert scene.datapath.limits
    scene.datapath.entries.clear()
    scene.look(10)
    assert not scene.datapath.limits


@pytest.mark.parametrize(
    ("entries", "text"),
    [({1: 800}, "Project project is at its limit"), ({0: SIZE}, "The connection table is full")],
)
def test_without_room_only_what_needs_an_entry_is_refused(entries, text):
    scene = Scene()
    for number in range(9):
        scene.host.problems.note(number, Problem("A rule is not enforced"))
    scene.datapath.entries = entries
    scene.look(5)
    assert scene.problems()[0].startswith(text)
    assert scene.reason() == "connection-limit"
    assert scene.reason(port="23") == "no-rule"
    assert scene.reason(protocol="udp", port="68", source_port="67") == "built-in"
    scene.datapath.entries = {}
    scene.look(10)
    assert scene.reason() == "rule"
    assert not any("connection" in it for it in scene.problems())


def test_a_stateless_group_needs_no_room(monkeypatch):
    scene = Scene()
    monkeypatch.setattr(scene.host.groups, "is_stateless", lambda group: group == A)
    scene.datapath.entries[1] = 800
    scene.look(5)
    assert scene.problems()
    assert scene.reason() == "rule"


def test_a_lasting_failure_is_a_problem_until_it_ends():
    scene = Scene()
    scene.datapath.error = ProgramError("no switch")
    scene.look(5)
    assert not scene.problems()
    scene.look(10)
    assert scene.problems() == ["Connection limits cannot be set: no switch"]
    scene.datapath.error = None
    scene.look(11)
    assert not scene.problems()
