"""The soak itself: rounds of churn, each with one fault and then a comparison."""

import contextlib
import dataclasses
import itertools
import math
import random
import time
from collections.abc import Callable, Iterator, Sequence

from networking_fastsg.ctl.client import CtlError, ask
from networking_fastsg.pipeline.host import PREFETCH_LIFETIME
from networking_fastsg.sandbox.cloud import Cloud
from networking_fastsg.sandbox.computes.ctl import socket_of
from networking_fastsg.sandbox.errors import WaitTimeout
from tools.soak import blocking, comparison, sizes
from tools.soak.actor import Actor
from tools.soak.churn import Churn, Project
from tools.soak.denial import SHORT_LIST, Denial
from tools.soak.faults import Fault, faults_of
from tools.soak.huge import HugeSets
from tools.soak.scene import Scene, intruding
from tools.soak.spelling import MisspellingApi

_RECOVERY_SECONDS = 30
_LONGEST_FAULT = 10
# On average, this many seconds pass between two changes of the watched project.
_PAUSE = 0.25


def epoch(cloud: Cloud) -> str:
    """Only a restored database is a reason for a new one, at which every host starts over."""
    return str(cloud.database.sql("SELECT epoch FROM fastsg_state")[0]["epoch"])


@dataclasses.dataclass(frozen=True)
class Round:
    fault: str
    # This has the seconds from the end of the fault until a comparison had shown that all was
    # right. It is infinite if the cloud did not recover.
    recovery: float
    sent: int
    lost: int
    leaked: int
    problems: list[str]
    sizes: sizes.Sample
    # This is the part of `recovery` that this last comparison took.
    look: float = 0


class Soak:
    """Beside the watched project's churn, a hostile one misspells ids, churns without a pause, and
    loads huge sets. The operator keeps changing which groups deny, pass or allow its traffic,
    and how three paths of the watched project are denied.
    """

    def __init__(self, scene: Scene, seed: int, huge_size: int = 20_000) -> None:
        def rng(purpose: str) -> random.Random:
            return random.Random(f"{purpose} {seed}")

        cloud, member = scene.cloud, scene.cloud.api.as_project("hostile")
        self.rounds: list[Round] = []
        self.hostile_api = MisspellingApi(**vars(member), rng=rng("spelling"))
        watched = Project(cloud.api, scene.network, "churn", [scene.group], "compute:nova")
        hostile = Project(self.hostile_api, member.create_network("10.0.8.0/22"), "hostile")
        self._huge = HugeSets(cloud, hostile.api, hostile.network, huge_size, rng("huge"))
        # A port that is only called a DHCP server must stay out of its network's set.
        cloud.api.create_port(scene.network, [], scene.home.host, device_owner="network:dhcp")
        # Only the second host's agent is restarted, and only the first lives to recompute.
        self.denials = {
            label: Denial(scene, sender, receiver, size, rng(label))
            for label, sender, receiver, size in (
                ("short deny on the first host", scene.client, scene.server, SHORT_LIST),
                ("short deny on the second host", scene.server, scene.client, SHORT_LIST),
                ("huge deny on the first host", scene.client, scene.server, huge_size),
            )
        }
        self.actors: dict[str, Actor] = {
            "watched project": Churn(cloud, watched, _PAUSE, rng("churn")),
            "hostile project": Churn(cloud, hostile, 0, rng("hostile")),
            "huge sets": self._huge,
        }
        self._operator = blocking.Operator(scene, hostile, rng("operator"))
        self.actors["operator"] = self._operator
        self._scene = scene
        self._faults = faults_of(cloud)
        self._order = self._each_in_turn(list(self._faults), rng("order"))
        self._seed = seed
        self._recompute_differences: dict[str, int] = {}
        # A host that never hears of a deleted port keeps its groups for a while, used by no port.
        self._timeout = PREFETCH_LIFETIME + _RECOVERY_SECONDS * scene.slowdown

    def run(self, seconds: float, report: Callable[[Round], None]) -> None:
        """Ends early if the cloud does not recover."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            report(self.play_round())
            if self.rounds[-1].recovery == math.inf:
                return

    def play_round(self) -> Round:
        name, scene, problems = next(self._order), self._scene, []
        changers: list[HugeSets | Denial] = [self._huge, *self.denials.values()]
        for changer in changers:
            changer.begin_round()
        began_in, recovery, look = epoch(scene.cloud), math.inf, 0.0
        unread_before = scene.unread_frames()
        with scene.watched() as watch, contextlib.ExitStack() as probing:
            denied = {
                label: probing.enter_context(intruding(denial.path, scene.pace))
                for label, denial in self.denials.items()
            }
            ended = self._act_through(self._faults[name])
            try:
                look = comparison.wait_right(scene.cloud, self._timeout)
                for traffic in (watch.established, watch.new):
                    traffic.first_passed(after=time.monotonic(), timeout=self._timeout)
                healed = time.monotonic()
                # What is left of the round's own changes is watched too, but not timed.
                for changer in changers:
                    changer.end_round(self._timeout)
                comparison.wait_right(scene.cloud, self._timeout)
                recovery = healed - ended
            except WaitTimeout as error:
                problems.append(str(error))
        if epoch(scene.cloud) != began_in:
            problems.append("the server started a new epoch")
        leaks = {"tenant's rules": watch.leaked} | {it: len(denied[it].passed) for it in denied}
        problems += [f"{n} forbidden packets got past the {it}" for it, n in leaks.items() if n]
        # A userspace switch that is starved of CPU drops packets, whatever its flows say.
        if watch.lost and self._faults[name].hitless and scene.slowdown == 1:
            unread = (scene.unread_frames() - unread_before).total()
            problems.append(f"{watch.describe_loss()}; the switches left {unread} frames unread")
        problems += self._recompute_problems()
        lists = [it for denial in self.denials.values() for it in denial.set_names]
        measured, leaked = sizes.sample(scene, self._huge, lists), sum(leaks.values())
        self.rounds.append(
            Round(name, recovery, watch.sent, watch.lost, leaked, problems, measured, look)
        )
        return self.rounds[-1]

    def lift_denies(self) -> None:
        groups = [group for denial in self.denials.values() for group in denial.groups]
        for group in (*groups, *self._operator.groups):
            self._scene.cloud.api.update("security_group", group["id"], provider_scope="none")

    def _act_through(self, fault: Fault) -> float:
        """Returns when the fault ended, after which no other change begins."""
        scene, rng = self._scene, random.Random(f"{self._seed} {len(self.rounds)}")
        with contextlib.ExitStack() as acting:
            for actor in self.actors.values():
                acting.enter_context(actor.running())
            time.sleep(scene.pace * rng.uniform(1, 2))
            # The fault strikes while the denies are being moved.
            for denial in self.denials.values():
                acting.enter_context(denial.running())
            time.sleep(scene.pace * rng.uniform(0, 1))
            with fault.inject(scene, rng):
                latest = time.monotonic() + scene.pace * _LONGEST_FAULT
                time.sleep(scene.pace * rng.uniform(2, _LONGEST_FAULT) + fault.longer)
                for denial in self.denials.values():
                    denial.wait_within_fault(latest)
            for actor in (*self.actors.values(), *self.denials.values()):
                actor.stop()
            return time.monotonic()

    def _recompute_problems(self) -> Iterator[str]:
        """The counter starts again with its agent, so it is read in every round."""
        for compute in self._scene.cloud.computes:
            try:
                status = ask(str(socket_of(compute)), {"command": "status"}, self._timeout)
            except CtlError as error:
                yield f"{compute.host}: {error}"
                continue
            count = status["counters"]["recompute_differences"]
            if count not in (0, self._recompute_differences.get(compute.host)):
                yield f"{compute.host}: {count} flows have differed from a fresh computation"
            self._recompute_differences[compute.host] = count

    @staticmethod
    def _each_in_turn(faults: Sequence[str], rng: random.Random) -> Iterator[str]:
        shuffles = (rng.sample(faults, len(faults)) for _ in itertools.count())
        return itertools.chain.from_iterable(shuffles)
