"""Ends the sleep of the agent's polling loop as soon as there is work for it."""

import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from oslo_log import log as logging

from networking_fastsg.agent.compat import wrap

LOG = logging.getLogger(__name__)

_CATCH_UP_TIMEOUT = 1.0
_CATCH_UP_INTERVAL = 0.002


class Loop:
    def __init__(self, agent: Any) -> None:
        self._agent = agent
        self._woken = threading.Event()
        self._monitor: Any = None
        self._watched_queue: Any = None
        self._has_failed_ports = False
        self._requested: set[str] = set()
        self._between_iterations: list[Callable[[], None]] = []
        self._at_exit: list[Callable[[], None]] = []
        wrap(agent, "rpc_loop", self._run)
        wrap(agent, "loop_count_and_wait", self._sleep)
        wrap(agent, "process_ports_events", self._catch_up_with_monitor)
        wrap(agent, "process_network_ports", self._process_ports)

    def wake(self) -> None:
        self._woken.set()

    def process(self, port_ids: Iterable[str]) -> None:
        """Has the agent process these ports in its next iteration. Any thread may call this."""
        self._requested.update(port_ids)

    def after_sleep(self, job: Callable[[], None]) -> None:
        self._between_iterations.append(job)

    def on_exit(self, job: Callable[[], None]) -> None:
        self._at_exit.append(job)

    def _run(self, original: Any, polling_manager: Any) -> None:
        # There is no monitor without minimize_polling; plugged ports then wait for the interval.
        self._monitor = getattr(polling_manager, "_monitor", None)
        try:
            original(polling_manager=polling_manager)
        finally:
            for job in self._at_exit:
                job()

    def _catch_up_with_monitor(self, original: Any, events: Any, *args: Any) -> Any:
        """The agent's copy of the OVSDB has its own connection, and may be behind the monitor.

        The agent drops a port that its copy lacks. Stock is rarely so quick as to notice.
        """
        ofports = {e["name"]: e["ofport"] for e in events["added"] + events["modified"]}
        awaited = {name: ofport for name, ofport in ofports.items() if isinstance(ofport, int)}
        deadline = time.monotonic() + _CATCH_UP_TIMEOUT
        while (awaited := self._not_in_copy(awaited)) and time.monotonic() < deadline:
            time.sleep(_CATCH_UP_INTERVAL)
        if awaited.keys() - {event["name"] for event in events["removed"]}:
            self._agent.fullsync = True
        return original(events, *args)

    def _not_in_copy(self, ofports: dict[str, int]) -> dict[str, int]:
        if not ofports:
            return {}
        rows = self._agent.int_br.get_ports_attributes(
            "Interface", columns=["name", "ofport"], ports=list(ofports), if_exists=True
        )
        copied = {row["name"]: row["ofport"] for row in rows}
        return {name: ofport for name, ofport in ofports.items() if copied.get(name) != ofport}

    def _process_ports(self, original: Any, *args: Any) -> Any:
        self._has_failed_ports = True
        failed = original(*args)
        self._has_failed_ports = any(failed.values())
        return failed

    def _sleep(self, original: Any, start_time: float, port_stats: Any) -> None:
        agent = self._agent
        interval, agent.polling_interval = agent.polling_interval, 0
        try:
            original(start_time, port_stats)
        finally:
            agent.polling_interval = interval
        remaining = min(interval, max(0.0, start_time + interval - time.time()))
        if self._has_failed_ports:
            # The agent retries a port only a few times, so those must not come in a rush.
            time.sleep(remaining)
        else:
            self._watch_monitor()
            self._woken.wait(remaining)
        self._woken.clear()
        self._has_failed_ports = False
        for job in self._between_iterations:
            try:
                job()
            except Exception:
                LOG.exception("Unexpected error between two iterations; the agent carries on")
        agent.updated_ports.update(self._requested.pop() for _ in range(len(self._requested)))

    def _watch_monitor(self) -> None:
        """The monitor's reader puts a line in this queue for each change of an interface."""
        if self._monitor is None or self._monitor._stdout_lines is self._watched_queue:
            return
        self._watched_queue = self._monitor._stdout_lines
        wrap(self._watched_queue, "put", self._put_and_wake)
        if not self._watched_queue.empty():
            self.wake()

    def _put_and_wake(self, original: Any, line: str) -> None:
        original(line)
        self.wake()
