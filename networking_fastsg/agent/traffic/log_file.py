"""Writes the records as JSON lines, each with the packets since the line before."""

import collections
import datetime
import json
import time

from oslo_config import cfg
from oslo_log import log as logging

from networking_fastsg.model.traffic import AUDITED, DROPPED, Record, Traffic, as_json
from networking_fastsg.pipeline.flows.recording import AUDIT_KINDS, Kind

LOG = logging.getLogger(__name__)

_WRITE_EVERY = 5.0


class LogFile:
    def __init__(self, path: str) -> None:
        self._path = path
        # Each of these has its packets, and when the first and the last came.
        self._waiting: dict[Traffic, tuple[int, float, float]] = {}
        self._unrecorded = collections.Counter[Traffic]()
        self._next_write = 0.0
        self._is_failing = False

    def add(self, traffic: Traffic) -> None:
        now = time.monotonic()
        packets, first, _ = self._waiting.get(traffic, (0, now, now))
        self._waiting[traffic] = packets + 1, first, now

    def add_unrecorded(self, project_id: str, port_id: str, kind: Kind, packets: int) -> None:
        verdict = AUDITED if kind in AUDIT_KINDS else DROPPED
        self._unrecorded[Traffic(verdict, project_id, port_id)] += packets

    def take_due(self) -> list[dict[str, object]]:
        now, today = time.monotonic(), datetime.datetime.now(datetime.UTC)
        if now < self._next_write or not (self._waiting or self._unrecorded):
            return []
        self._next_write = now + _WRITE_EVERY
        waiting, self._waiting = self._waiting, {}
        unrecorded, self._unrecorded = self._unrecorded, collections.Counter()
        lines = [
            as_json(Record(traffic, packets, int(now - first), int(now - last)), today)
            for traffic, (packets, first, last) in waiting.items()
        ]
        lines += [
            as_json(Record(traffic, 0, 0, 0), today) | {"unrecorded": packets}
            for traffic, packets in unrecorded.items()
        ]
        return lines

    def write(self, lines: list[dict[str, object]]) -> None:
        """Opens the file each time, so that it can be rotated by renaming it."""
        try:
            with open(self._path, "a") as file:
                file.writelines(json.dumps({"host": cfg.CONF.host, **it}) + "\n" for it in lines)
        except OSError as error:
            if not self._is_failing:
                LOG.error("Records are missing from [fastsg] traffic_log from now on: %s", error)
            self._is_failing = True
        else:
            self._is_failing = False
