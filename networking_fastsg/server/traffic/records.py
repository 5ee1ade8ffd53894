"""Asks hosts for their records, and says what the sum of their answers lacks."""

import collections
import dataclasses
import functools
import os
import threading
from collections.abc import Collection, Iterator
from concurrent import futures
from typing import Any

from oslo_log import log as logging

from networking_fastsg.model.encoding import decode, encode
from networking_fastsg.model.ids import folded
from networking_fastsg.model.traffic import Record, TrafficAnswer, TrafficQuestion
from networking_fastsg.server import agent_client, waiting
from networking_fastsg.server.diagnosis import host_list

LOG = logging.getLogger(__name__)

# An admin's question may be for every host, and may take this many seconds.
_LONGEST_FOR_ADMIN = 15.0
_CALLS_AT_ONCE = 16
# Many hosts share this many records, but each may give a few.
_MOST_RECORDS, _FEWEST_OF_A_HOST = 20_000, 10
_SILENT = TrafficAnswer(cause="A host has not answered in time")
_TOO_MANY = TrafficAnswer(cause="Too many questions wait for hosts: ask again")


@dataclasses.dataclass
class Gathered:
    records: list[Record] = dataclasses.field(default_factory=list)
    omitted: int = 0
    unrecorded: int = 0
    # Every host that answered has been recording for at least so many seconds.
    age: int | None = None
    # This counts the hosts that gave no answer, by the reason.
    causes: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def add(self, answer: TrafficAnswer) -> None:
        if answer.cause:
            self.causes[answer.cause] += 1
            return
        self.records += answer.records
        self.omitted += answer.omitted
        self.unrecorded += answer.unrecorded
        self.age = answer.age if self.age is None else min(self.age, answer.age)


def gather(context: Any, hosts: Collection[str], question: TrafficQuestion) -> Gathered:
    """Waits for no host that is known not to answer."""
    gathered, asked = Gathered(), []
    states = host_list.by_name(hosts)
    for host in hosts:
        state = states.get(folded(host))
        if cause := state and state.cause_of_silence:
            gathered.add(TrafficAnswer(cause=cause))
        else:
            asked.append(state.host if state else host)
    if asked:
        share = max(_FEWEST_OF_A_HOST, _MOST_RECORDS // len(asked))
        question = question._replace(limit=min(question.limit, share))
        patience = _LONGEST_FOR_ADMIN if context.is_admin else waiting.LONGEST
        with waiting.FOR_HOSTS.wait(context) as may_wait:
            answers = _caller(os.getpid()).ask(asked, question, patience) if may_wait else None
        for answer in answers or [_TOO_MANY] * len(asked):
            gathered.add(answer)
    return gathered


class _Caller:
    def __init__(self) -> None:
        self._places = threading.BoundedSemaphore(2)
        self._threads = futures.ThreadPoolExecutor(_CALLS_AT_ONCE, "fastsg-traffic")
        self._client = agent_client.create(retry=1, timeout=2 * waiting.LONGEST)

    def ask(
        self, hosts: Collection[str], question: TrafficQuestion, patience: float
    ) -> list[TrafficAnswer] | None:
        """Returns None if this process is busy with other questions."""
        if not self._places.acquire(blocking=False):
            return None
        try:
            return list(self._answers(hosts, encode(question), patience))
        finally:
            self._places.release()

    def _answers(
        self, hosts: Collection[str], question: object, patience: float
    ) -> Iterator[TrafficAnswer]:
        calls = [self._threads.submit(self._call, host, question) for host in hosts]
        done, late = futures.wait(calls, patience)
        for call in late:
            call.cancel()
        yield from (call.result() if call in done else _SILENT for call in calls)

    def _call(self, host: str, question: object) -> TrafficAnswer:
        try:
            reply = self._client.prepare(server=host).call({}, "traffic", question=question)
            return decode(TrafficAnswer, reply)
        except Exception as error:
            LOG.info("Host %s has not answered about its traffic: %r", host, error)
            return _SILENT


# This is keyed by process id, since threads and connections do not survive a fork.
@functools.cache
def _caller(_pid: int) -> _Caller:
    return _Caller()
