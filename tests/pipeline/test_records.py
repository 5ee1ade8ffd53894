"""The table of records, against a plain count of what it was given."""

import collections
import random

import pytest

from networking_fastsg.model.traffic import KEPT_FOR, Traffic, largest_first
from networking_fastsg.pipeline.flows.recording import Kind
from networking_fastsg.pipeline.records import Records


def dropped(project, port):
    return Traffic("dropped", project, f"port of {project}", port=port)


def found(records, project, now, since=0):
    return list(records.find(list(Kind), lambda it: it.project_id == project, since, now))


@pytest.mark.parametrize("seed", range(10))
def test_every_packet_is_recorded_or_counted_and_a_flood_pushes_out_only_its_own(seed):
    chance, records, sent = random.Random(seed), Records(room=60), collections.Counter()
    widths = {"quiet": 5, "modest": 10, "flooding": 60_000}
    for now in range(2_000):
        [project] = chance.choices(list(widths), [1, 1, 20])
        records.add(Kind.DROPPED, dropped(project, chance.randrange(widths[project])), now)
        sent[project] += 1
        assert len(records) <= 60
    for project, packets in sent.items():
        lost = records.unrecorded([f"port of {project}"], list(Kind), 0)
        assert sum(it.packets for it in found(records, project, now)) + lost == packets
        assert bool(lost) == (project == "flooding")


def test_a_record_goes_a_day_after_its_last_packet():
    records = Records()
    for port, now in ((1, 0), (2, 10), (1, 20)):
        records.add(Kind.DROPPED, dropped("a", port), now)
    records.add_unrecorded("port of a", Kind.DROPPED, 7, 10)
    records.expire(now := KEPT_FOR + 15)
    assert found(records, "a", now) == [(dropped("a", 1), 2, now, now - 20)]
    assert records.unrecorded(["port of a"], list(Kind), 0) == 0


def test_merging_keeps_the_packets_and_the_span():
    records = Records()
    for project, port, now in (("a", 1, 0), ("b", 1, 1), ("b", 2, 5)):
        records.add(Kind.DENIED, dropped(project, port), now)
    merged = largest_first(found(records, "a", 9) + found(records, "b", 9), by="project")
    assert merged == [(Traffic("dropped", "b"), 2, 8, 4), (Traffic("dropped", "a"), 1, 9, 9)]
