"""The soak itself: rounds of churn, each with one fault and then a comparison."""

import dataclasses
import itertools
import random
import time
from collections.abc import Callable, Iterator, Sequence

from networking_fastsg.pipeline.host import PREFETCH_LIFETIME
from networking_fastsg.sandbox.errors import WaitTimeout
from networking_fastsg.sandbox.soak import comparison, sizes
from networking_fastsg.sandbox.soak.churn import Churn
from networking_fastsg.sandbox.soak.faults import FAULTS
from networking_fastsg.sandbox.soak.scene import Scene

# A host that never hears of a deleted port keeps its groups for that long, used by no port.
_RECOVERY_TIMEOUT = PREFETCH_LIFETIME + 30


@dataclasses.dataclass(frozen=True)
class Round:
    fault: str
    # Seconds from the end of the fault and the churn until all was right.
    recovery: float
    sent: int
    lost: int
    leaked: int
    problems: list[str]
    sizes: sizes.Sample


class Soak:
    def __init__(self, scene: Scene, seed: int, faults: Sequence[str] = tuple(FAULTS)) -> None:
        self.rounds: list[Round] = []
        self.churn = Churn(scene, random.Random(f"churn {seed}"))
        self._scene = scene
        self._faults = self._each_in_turn(faults, random.Random(f"order {seed}"))
        self._seed = seed

    def run(self, seconds: float, report: Callable[[Round], None]) -> None:
        """Ends early if the cloud does not recover."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            report(self.play_round())
            if self.rounds[-1].recovery >= _RECOVERY_TIMEOUT:
                return

    def play_round(self) -> Round:
        name, scene, problems = next(self._faults), self._scene, []
        fault, rng = FAULTS[name], random.Random(f"{self._seed} {len(self.rounds)}")
        before, during = rng.uniform(1, 3), rng.uniform(2, 10)
        with scene.watched() as watch:
            with self.churn.running():
                time.sleep(before)
                with fault.inject(scene, rng):
                    time.sleep(during)
            healed = time.monotonic()
            try:
                comparison.wait_right(scene.cloud, _RECOVERY_TIMEOUT)
                for traffic in (watch.established, watch.new):
                    traffic.first_passed(after=time.monotonic(), timeout=_RECOVERY_TIMEOUT)
            except WaitTimeout as error:
                problems.append(str(error))
            recovery = time.monotonic() - healed
        if watch.leaked:
            problems.append(f"{watch.leaked} forbidden packets passed")
        if watch.lost and fault.hitless:
            problems.append(watch.describe_loss())
        self.rounds.append(
            Round(
                name, recovery, watch.sent, watch.lost, watch.leaked, problems, sizes.sample(scene)
            )
        )
        return self.rounds[-1]

    @staticmethod
    def _each_in_turn(faults: Sequence[str], rng: random.Random) -> Iterator[str]:
        shuffles = (rng.sample(faults, len(faults)) for _ in itertools.count())
        return itertools.chain.from_iterable(shuffles)
