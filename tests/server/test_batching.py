"""The batcher that periodic checks go through, with real threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from networking_fastsg.sandbox import wait_until
from networking_fastsg.server.rpc import call_limiter, host_reads
from networking_fastsg.server.rpc.batching import Batcher


def test_questions_asked_during_a_batch_share_the_next_one():
    batches, may_finish = [], threading.Event()

    def double(numbers):
        batches.append(sorted(numbers))
        assert may_finish.wait(60)
        return [2 * number for number in numbers]

    batcher = Batcher(double, spacing=0)
    with ThreadPoolExecutor(10) as pool:
        answers = [pool.submit(batcher.ask, 0)]
        wait_until(lambda: batches, "the first batch")
        answers += [pool.submit(batcher.ask, number) for number in range(1, 10)]
        wait_until(lambda: len(batcher._waiting) == 9, "the others to ask")
        may_finish.set()
    assert [answer.result() for answer in answers] == list(range(0, 20, 2))
    assert batches == [[0], list(range(1, 10))]


def test_a_failed_batch_does_not_stop_the_next():
    batcher = Batcher(lambda numbers: [1 / number for number in numbers], spacing=0)
    with pytest.raises(ZeroDivisionError):
        batcher.ask(0)
    assert batcher.ask(4) == 0.25


def test_checks_behind_a_stuck_database_leave_the_rpc_server_some_of_its_64_threads(monkeypatch):
    batches, may_finish = [], threading.Event()

    def read_all(questions):
        batches.append(len(questions))
        assert may_finish.wait(60)
        return questions

    batcher = Batcher(read_all, spacing=0)
    monkeypatch.setattr(host_reads, "_BATCHES", batcher)
    with ThreadPoolExecutor(64) as pool:
        checks = [pool.submit(host_reads.read_one, number) for number in range(1_000)]

        def count():
            return sum(it.done() for it in checks), sum(batches) + len(batcher._waiting)

        try:
            wait_until(lambda: sum(count()) == len(checks), "all to wait or be refused", 20)
            refused, held = count()
        finally:
            may_finish.set()
    # In two batches of 0.2 s, 1,000 hosts make 47 checks: one every 7 to 10 s each.
    assert 47 <= held <= 48
    assert sum(isinstance(it.exception(), call_limiter.TryLater) for it in checks) == refused
    assert host_reads.read_one("later") == "later"
