"""Packets that flow from before the upgrade until after it."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from datetime import datetime

from networking_fastsg.sandbox import wait_until
from networking_fastsg.sandbox.computes.probes import Connection, Path, Probe, Traffic
from tests.system.upgrade.multicast import Arrivals, Multicast

_INTERVAL = 0.025
# Seconds. A busy machine answers late, which is not loss.
_PATIENCE = 10

Stream = Traffic | Arrivals


class Streams:
    """Loss is counted with UDP, since TCP would hide it. One TCP connection must also last."""

    def __init__(
        self, allowed: dict[str, Stream], forbidden: dict[str, Stream], held: Connection
    ) -> None:
        self._allowed = allowed
        self._forbidden = forbidden
        self._held = held
        self._judged_until = 0.0

    def assert_unharmed(self) -> None:
        """Judges every packet since the last call, so that a loss fails the step that caused it."""
        start, end = self._judged_until, time.monotonic()
        self._judged_until = end

        def sent(traffic: Stream) -> list[Probe]:
            return [probe for probe in traffic.probes if start <= probe.sent < end]

        def is_decided() -> bool:
            probes = [probe for traffic in self._allowed.values() for probe in sent(traffic)]
            return all(p.answered or time.monotonic() - p.sent > _PATIENCE for p in probes)

        for name, traffic in (self._allowed | self._forbidden).items():
            wait_until(lambda t=traffic: t.probes and t.probes[-1].sent > end, f"{name} to go on")
        wait_until(is_decided, "the last answers")
        harm = [
            *(_tell("lost", name, sent(t), answered=False) for name, t in self._allowed.items()),
            *(_tell("passed", name, sent(t), answered=True) for name, t in self._forbidden.items()),
        ]
        assert not any(harm), "\n".join(filter(None, harm))
        assert self._held.works(_PATIENCE), "the TCP connection is cut"


def _tell(fate: str, name: str, probes: Sequence[Probe], answered: bool) -> str:
    """By the clock of the logs. Empty if no probe met this fate."""
    offset = time.time() - time.monotonic()
    times = [
        datetime.fromtimestamp(probe.sent + offset).time()
        for probe in probes
        if bool(probe.answered) == answered
    ]
    return f"{len(times)} {fate} from {times[0]} to {times[-1]}: {name}" if times else ""


@contextlib.contextmanager
def flowing(
    allowed: Sequence[Path], multicast: Sequence[Multicast], forbidden: Sequence[Path], tcp: Path
) -> Iterator[Streams]:
    """A path with a fixed source port can have only one socket, which is the established one."""
    with contextlib.ExitStack() as stack:

        def start(path: Path, established: bool = False) -> Traffic:
            return stack.enter_context(path.traffic(_INTERVAL, established, _PATIENCE))

        yield Streams(
            {f"new {path}": start(path) for path in allowed if not path.source_port}
            | {f"established {path}": start(path, established=True) for path in allowed}
            | {str(it): stack.enter_context(it.traffic(_INTERVAL)) for it in multicast},
            {str(path): stack.enter_context(path.traffic(_INTERVAL)) for path in forbidden},
            stack.enter_context(tcp.connect()),
        )
