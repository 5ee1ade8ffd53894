"""Lets threads that ask at about the same time share one piece of work."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Generic, TypeVar

_Question = TypeVar("_Question")
_Answer = TypeVar("_Answer")


class Batcher(Generic[_Question, _Answer]):
    """Runs one batch at a time, `spacing` seconds apart, so a lone question does not wait.

    A batch starts after each of its questions was asked: no answer is older than its question.
    """

    def __init__(
        self, answer_all: Callable[[Sequence[_Question]], Sequence[_Answer]], spacing: float
    ) -> None:
        self._answer_all = answer_all
        self._spacing = spacing
        self._waiting: list[tuple[_Question, Future[_Answer]]] = []
        self._joining = threading.Lock()
        self._running = threading.Lock()
        self._next_start = 0.0

    def ask(self, question: _Question) -> _Answer:
        """Raises whatever its batch raised."""
        answer: Future[_Answer] = Future()
        with self._joining:
            is_first = not self._waiting
            self._waiting.append((question, answer))
        if is_first:
            self._run_batch()
        return answer.result()

    def _run_batch(self) -> None:
        with self._running:
            time.sleep(max(0.0, self._next_start - time.monotonic()))
            self._next_start = time.monotonic() + self._spacing
            with self._joining:
                batch, self._waiting = self._waiting, []
            try:
                answers = self._answer_all([question for question, _ in batch])
            except Exception as error:
                for _, future in batch:
                    future.set_exception(error)
            else:
                for (_, future), answer in zip(batch, answers, strict=True):
                    future.set_result(answer)
