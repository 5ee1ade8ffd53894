"""The soak itself: rounds of churn, each with one fault and then a comparison."""

import contextlib
import dataclasses
import itertools
import math
import random
import time
from collections.abc import Callable, Iterator, Sequence

from networking_fastsg.pipeline.host import PREFETCH_LIFETIME
from networking_fastsg.sandbox.cloud import Cloud
from networking_fastsg.sandbox.errors import WaitTimeout
from networking_fastsg.sandbox.soak import blocking, comparison, sizes
from networking_fastsg.sandbox.soak.actor import Actor
from networking_fastsg.sandbox.soak.churn import Churn, Project
from networking_fastsg.sandbox.soak.denial import Denial
from networking_fastsg.sandbox.soak.faults import faults_of
from networking_fastsg.sandbox.soak.huge import HugeSets
from networking_fastsg.sandbox.soak.scene import Scene
from networking_fastsg.sandbox.soak.spelling import MisspellingApi

_RECOVERY_SECONDS = 30
_LONGEST_FAULT = 10
# Between two changes of the watched project, on average.
_PAUSE = 0.25


def epoch(cloud: Cloud) -> str:
    """Only a restored database is a reason for a new one, at which every host starts over."""
    return str(cloud.database.sql("SELECT epoch FROM fastsg_state")[0]["epoch"])


@dataclasses.dataclass(frozen=True)
class Round:
    fault: str
    # Seconds from the end of the fault until a comparison had shown that all was right. It is
    # infinite if the cloud did not recover.
    recovery: float
    sent: int
    lost: int
    leaked: int
    problems: list[str]
    sizes: sizes.Sample
    # The part of `recovery` that this last comparison took.
    look: float = 0


class Soak:
    """Beside the watched project's churn, a hostile one misspells ids, churns without a pause, and
    loads huge sets. The operator keeps changing which groups deny, pass or allow its traffic,
    and how a path of the watched project is denied.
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
        self.denial = Denial(scene, huge_size, rng("denial"))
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
        fault, rng = self._faults[name], random.Random(f"{self._seed} {len(self.rounds)}")
        before = scene.pace * rng.uniform(1, 3)
        during = scene.pace * rng.uniform(2, _LONGEST_FAULT)
        self._huge.begin_round()
        self.denial.begin_round()
        began_in, recovery, look = epoch(scene.cloud), math.inf, 0.0
        with scene.watched() as watch, self.denial.path.traffic(0.02 * scene.pace) as denied:
            with contextlib.ExitStack() as acting:
                for actor in self.actors.values():
                    acting.enter_context(actor.running())
                time.sleep(before)
                with fault.inject(scene, rng):
                    acting.enter_context(self.denial.running())
                    time.sleep(during + fault.longer)
                    self.denial.wait_within_fault(scene.pace * _LONGEST_FAULT - during)
                ended = time.monotonic()
                for actor in (*self.actors.values(), self.denial):
                    actor.stop()
            try:
                look = comparison.wait_right(scene.cloud, self._timeout)
                for traffic in (watch.established, watch.new):
                    traffic.first_passed(after=time.monotonic(), timeout=self._timeout)
                healed = time.monotonic()
                # What is left of the round's own changes is watched too, but not timed.
                self._huge.end_round(self._timeout)
                self.denial.end_round(self._timeout)
                comparison.wait_right(scene.cloud, self._timeout)
                recovery = healed - ended
            except WaitTimeout as error:
                problems.append(str(error))
        if epoch(scene.cloud) != began_in:
            problems.append("the server started a new epoch")
        if leaked := watch.leaked + len(denied.passed):
            problems.append(f"{leaked} forbidden packets passed, {len(denied.passed)} past a deny")
        # A userspace switch that is starved of CPU drops packets, whatever its flows say.
        if watch.lost and fault.hitless and scene.slowdown == 1:
            problems.append(watch.describe_loss())
        measured = sizes.sample(scene, self._huge, self.denial.set_names)
        self.rounds.append(
            Round(name, recovery, watch.sent, watch.lost, leaked, problems, measured, look)
        )
        return self.rounds[-1]

    def lift_denies(self) -> None:
        for group in (*self.denial.groups, *self._operator.groups):
            self._scene.cloud.api.update("security_group", group["id"], provider_scope="none")

    @staticmethod
    def _each_in_turn(faults: Sequence[str], rng: random.Random) -> Iterator[str]:
        shuffles = (rng.sample(faults, len(faults)) for _ in itertools.count())
        return itertools.chain.from_iterable(shuffles)
