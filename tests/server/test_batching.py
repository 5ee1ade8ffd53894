"""The batcher that periodic checks go through, with real threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from networking_fastsg.sandbox import wait_until
from networking_fastsg.server.publishing.batching import Batcher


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
