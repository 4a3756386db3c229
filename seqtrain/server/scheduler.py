"""Gather the examples of all requests to one model into batches, as they arrive.

Nothing waits for a batch to fill: whatever has come in during one batch makes up the next. The
requests take turns, one example each, so a long one holds up a short one by a batch at most. And
once a batch has run for long, as a chat's reply can, another lane starts the next one beside it.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from seqtrain.data.example import Example
from seqtrain.server.refusals import ClientLeft

_LANES = 16
_PATIENCE = 0.5  # seconds

# Requests share a batch only if this is equal, as the same method of one runner is.
BatchFunction = Callable[[Sequence[Example]], list[Any]]


@dataclass(eq=False)
class _Request:
    work: BatchFunction
    examples: Sequence[Example]
    has_left: threading.Event
    waiting: deque[int]  # places in `examples`
    results: dict[int, Any] = field(default_factory=dict)
    outcome: Future[list[Any]] = field(default_factory=Future)


_Batch = list[tuple[_Request, int]]


class Scheduler:
    """`at_once` batches run side by side. `on_batch` hears the number of examples in each."""

    def __init__(
        self, tokens: int, at_once: int = 1, on_batch: Callable[[int], None] = lambda size: None
    ) -> None:
        self._tokens = tokens
        self._at_once = at_once
        self._on_batch = on_batch
        self._changed = threading.Condition()
        self._turns: deque[_Request] = deque()
        self._starts: dict[int, float] = {}  # of the batches under way, by lane
        self._is_open = True
        self._lanes = [
            threading.Thread(target=self._serve, args=(lane,), daemon=True)
            for lane in range(max(_LANES, at_once))
        ]
        for lane in self._lanes:
            lane.start()

    def run(
        self, work: BatchFunction, examples: Sequence[Example], has_left: threading.Event
    ) -> list[Any]:
        """Wait for the result of each example."""
        if not examples:
            return []
        by_size = sorted(range(len(examples)), key=lambda place: examples[place].size)
        request = _Request(work, examples, has_left, deque(by_size))
        with self._changed:
            self._turns.append(request)
            self._changed.notify()
        return request.outcome.result()

    def close(self) -> None:
        with self._changed:
            self._is_open = False
            self._changed.notify_all()
        for lane in self._lanes:
            lane.join()

    def _serve(self, lane: int) -> None:
        while (batch := self._next_batch(lane)) is not None:
            if batch:
                self._on_batch(len(batch))
                self._compute(batch)

    def _next_batch(self, lane: int) -> _Batch | None:
        with self._changed:
            self._starts.pop(lane, None)
            while self._is_open or self._turns:
                starts = sorted(self._starts.values())
                is_busy = len(starts) >= self._at_once
                remaining = starts[-self._at_once] + _PATIENCE - time.monotonic() if is_busy else 0
                if self._turns and remaining <= 0:
                    self._starts[lane] = time.monotonic()
                    batch = self._gathered()
                    if self._turns:
                        self._changed.notify()
                    return batch
                self._changed.wait(remaining if self._turns else None)
            return None

    def _gathered(self) -> _Batch:
        work = self._turns[0].work
        ours = deque(request for request in self._turns if request.work == work)
        others = [request for request in self._turns if request.work != work]
        batch: _Batch = []
        tokens = 0
        while ours:
            request = ours[0]
            if request.has_left.is_set():
                self._fail(request, ClientLeft())
            if request.outcome.done():
                ours.popleft()
                continue
            tokens += request.examples[request.waiting[0]].size
            if batch and tokens > self._tokens:
                break
            batch.append((ours.popleft(), request.waiting.popleft()))
            if request.waiting:
                ours.append(request)
        self._turns = deque([*others, *ours])
        return batch

    def _compute(self, batch: _Batch) -> None:
        """If it fails, each request goes alone, so that only the one at fault gets the error."""
        requests = list(dict.fromkeys(request for request, _ in batch))
        try:
            results = requests[0].work([request.examples[place] for request, place in batch])
        except Exception as error:
            if len(requests) == 1:
                self._fail(requests[0], error)
                return
        else:
            self._deliver(batch, results)
            return
        for request in requests:
            self._compute([entry for entry in batch if entry[0] is request])

    def _deliver(self, batch: _Batch, results: Sequence[Any]) -> None:
        with self._changed:
            for (request, place), result in zip(batch, results, strict=True):
                request.results[place] = result
                if len(request.results) == len(request.examples) and not request.outcome.done():
                    request.outcome.set_result(
                        [request.results[n] for n in sorted(request.results)]
                    )

    def _fail(self, request: _Request, error: Exception) -> None:
        with self._changed:
            if not request.outcome.done():
                request.outcome.set_exception(error)
