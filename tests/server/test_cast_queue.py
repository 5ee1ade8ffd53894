import threading

from networking_fastsg.sandbox import wait_until
from networking_fastsg.server.publishing.cast_queue import CastQueue


def test_a_stuck_cast_holds_up_no_caller_and_only_so_many_wait_behind_it():
    cast_queue, began, broker_is_back = (
        CastQueue("notes", 3, 0.01),
        threading.Event(),
        threading.Event(),
    )
    done = []
    cast_queue.deliver(lambda: began.set() or broker_is_back.wait(60))
    assert began.wait(60)
    for number in range(10):
        cast_queue.deliver(lambda number=number: done.append(number))
    assert done == []

    broker_is_back.set()
    wait_until(lambda: len(done) == 3, "the casts that waited")
    cast_queue.deliver(lambda: done.append("next"))
    wait_until(lambda: "next" in done, "the next cast")
    assert done == [0, 1, 2, "next"]


def test_a_cast_that_fails_does_not_end_the_queue():
    cast_queue, done = CastQueue("notes", 3, patience=60), []
    cast_queue.deliver(lambda: 1 / 0)
    cast_queue.deliver(lambda: done.append("next"))
    assert done == ["next"]
