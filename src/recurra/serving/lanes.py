"""Bounded queues in front of the model. Whatever gathers while it works becomes its next batch, so nobody waits for
a batch to fill.
"""

import asyncio
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

from polars.exceptions import PanicException

from recurra.serving.limits import overloaded

# From the items of a batch to an answer for each.
Work = Callable[[list[Any]], list[Any]]

_LARGEST_BATCH = 2500  # in the units of `size`: some fifty sentences, past which a row gets no cheaper
# Of the event loop: enough to send the answers, and to take a new connection's request as far as the queue.
_TURNS_BETWEEN_BATCHES = 6


@dataclass(frozen=True, eq=False)
class _Job:
    work: Work
    item: Any
    key: Hashable | None
    size: int
    answer: asyncio.Future[Any]


class Lane:
    """One thread and its queue, which only the event loop touches."""

    def __init__(self, *, places: int, seconds: float, standstill: float = 0) -> None:
        self.requests = self.batches = 0
        self._places, self._seconds, self._standstill = places, seconds, standstill
        self._waiting: dict[_Job, asyncio.TimerHandle] = {}
        self._thread = ThreadPoolExecutor(1, "recurra-lane")
        self._draining: asyncio.Task[None] | None = None

    async def submit(self, work: Work, item: Any, *, key: Hashable | None = None, size: int = 0) -> Any:
        """The answer to `item`. Items with one `key` may be given to `work` together."""
        if len(self._waiting) >= self._places:
            raise overloaded()
        loop = asyncio.get_running_loop()
        job = _Job(work, item, key, size, loop.create_future())
        self._waiting[job] = loop.call_later(self._seconds, self._give_up, job)
        if self._draining is None or self._draining.done():
            self._draining = loop.create_task(self._drain())
        answer = await job.answer
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _give_up(self, job: _Job) -> None:
        del self._waiting[job]
        _settle(job, overloaded())

    async def _drain(self) -> None:
        while self._waiting:
            batch = self._take_batch()
            self.requests, self.batches = self.requests + len(batch), self.batches + 1
            working = self._thread.submit(_isolating, batch[0].work, [job.item for job in batch])
            # A prediction gives up the GIL hundreds of times, and beside a busy loop it queues for it each time.
            # So the loop stands still for a batch that is soon done.
            wait([working], self._standstill)
            answers = working.result() if working.done() else await asyncio.wrap_future(working)
            for job, answer in zip(batch, answers, strict=True):
                _settle(job, answer)
            for _ in range(_TURNS_BETWEEN_BATCHES):
                await asyncio.sleep(0)

    def _take_batch(self) -> list[_Job]:
        oldest, *others = self._waiting
        others.sort(key=lambda job: abs(job.size - oldest.size))  # where not all fit, those that need least padding
        batch, size = [oldest], oldest.size
        for job in others if oldest.key is not None else ():
            if job.key == oldest.key and size + job.size <= _LARGEST_BATCH:
                batch.append(job)
                size += job.size
        for job in batch:
            self._waiting.pop(job).cancel()
        return batch


def _isolating(work: Work, items: list[Any]) -> list[Any]:
    """A batch that fails is halved, until the failure is one item's own."""
    try:
        return work(items)
    except (Exception, PanicException) as error:
        if len(items) == 1:
            return [error if isinstance(error, Exception) else RuntimeError(error)]
    half = len(items) // 2
    return _isolating(work, items[:half]) + _isolating(work, items[half:])


def _settle(job: _Job, answer: Any) -> None:
    if not job.answer.cancelled():
        job.answer.set_result(answer)
