"""Tells the server which rules have matched, from the flows that the switch learns for that.

Those outlast the agent, so a match is reported even if it came while the agent was stopped.
"""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable

from oslo_log import log as logging

from networking_fastsg.agent.engine import run_forever
from networking_fastsg.agent.switch.connection import Connection, SwitchError
from networking_fastsg.model.traffic import REPORT_USE_EVERY, RuleUses
from networking_fastsg.pipeline.flows import recording
from networking_fastsg.pipeline.flows.tables import USED

LOG = logging.getLogger(__name__)

_READ_EVERY = 10.0
_USES_PER_CALL = 2_000


@dataclasses.dataclass
class _Use:
    key: bytes
    packets: int
    matched_at: float
    # This is the match that the server has been told of.
    reported: float = -math.inf


class UseReporter:
    def __init__(self, connect: Callable[[], Connection], send: Callable[[RuleUses], None]) -> None:
        self._connect, self._send = connect, send
        self._connection: Connection | None = None
        self._uses: dict[str, _Use] = {}
        self._next_repeat = 0.0

    def start(self) -> None:
        def run() -> None:
            time.sleep(_READ_EVERY)
            self.round(time.monotonic())

        run_forever("fastsg-uses", run)

    def round(self, now: float) -> None:
        with contextlib.suppress(SwitchError):
            self._read(now)
        try:
            self._report(now)
        except Exception as error:
            LOG.info("The rules in use were not reported, and will be next time: %r", error)

    def _read(self, now: float) -> None:
        if not (self._connection and self._connection.alive):
            self._connection = self._connect()
        idle = {}
        for key, packets in self._connection.packet_counts(USED).items():
            if tag := recording.used_tag(key):
                use = self._uses.setdefault(tag, _Use(key, packets, now))
                if packets != use.packets:
                    use.packets, use.matched_at = packets, now
        for tag, use in self._uses.items():
            if use.reported == use.matched_at < now - REPORT_USE_EVERY:
                idle[tag] = use.key
        # The switch learns such a flow again at the rule's next match.
        self._connection.commit({}, dict.fromkeys(idle.values(), recording.USES_COOKIE))
        self._uses = {tag: use for tag, use in self._uses.items() if tag not in idle}

    def _report(self, now: float) -> None:
        """A first match goes at once. Further ones go together, from time to time."""
        repeats = now >= self._next_repeat
        due = [
            (tag, use)
            for tag, use in self._uses.items()
            if use.reported < use.matched_at and (repeats or use.reported == -math.inf)
        ]
        for start in range(0, len(due), _USES_PER_CALL):
            some = due[start : start + _USES_PER_CALL]
            self._send(RuleUses({tag: int(now - use.matched_at) for tag, use in some}))
            for _, use in some:
                use.reported = use.matched_at
        if repeats:
            self._next_repeat = now + REPORT_USE_EVERY
