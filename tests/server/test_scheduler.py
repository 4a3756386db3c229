"""Batching, with work that waits to be let through."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import seqtrain
from seqtrain.data.example import Example
from seqtrain.inference.loading import open_runner
from seqtrain.server import scheduler as scheduling
from seqtrain.server.refusals import ClientLeft
from seqtrain.text.output import Output


class Bench:
    """Its first batch is held until `release`, so that later requests queue up behind it."""

    def __init__(self, scheduler, pool):
        self.scheduler, self.pool = scheduler, pool
        self.batches = []
        self.released = threading.Event()
        self.first = self.submit([0])
        self.until(lambda: self.batches)

    def work(self, examples):
        self.batches.append(numbers := [example.index for example in examples])
        if numbers == [0]:
            self.released.wait(60)
        return [60 // (number - 13) and number for number in numbers]

    def submit(self, numbers, has_left=None):
        examples = [Example(number, {"source": np.zeros(9, int)}) for number in numbers]
        return self.pool.submit(
            self.scheduler.run, self.work, examples, has_left or threading.Event()
        )

    def queue(self, numbers, has_left=None):
        before = len(self.scheduler._turns)
        future = self.submit(numbers, has_left)
        self.until(lambda: len(self.scheduler._turns) > before)
        return future

    def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.001)


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.setattr(scheduling, "_PATIENCE", 600)
    with closing(scheduling.Scheduler(tokens=40)) as scheduler, ThreadPoolExecutor(8) as pool:
        bench = Bench(scheduler, pool)
        yield bench
        bench.released.set()


def test_what_has_arrived_shares_a_batch_and_a_long_request_takes_turns(bench):
    long, short, other = map(bench.queue, [range(20, 29), [1], [2]])
    bench.released.set()
    assert (long.result(), short.result(), other.result()) == (list(range(20, 29)), [1], [2])
    assert bench.batches[1:] == [[20, 1, 2, 21], [22, 23, 24, 25], [26, 27, 28]]


def test_a_fault_fails_only_its_own_request(bench):
    good, bad = map(bench.queue, [[1, 2], [13, *range(20, 30)]])
    bench.released.set()
    assert good.result() == [1, 2] and isinstance(bad.exception(), ZeroDivisionError)
    assert bench.submit([3]).result() == [3] and 29 not in np.concatenate(bench.batches)


def test_a_client_that_has_left_costs_nothing(bench):
    has_left = threading.Event()
    gone, staying = bench.queue([1, 2], has_left), bench.queue([3])
    has_left.set()
    bench.released.set()
    assert isinstance(gone.exception(), ClientLeft) and staying.result() == [3]
    assert bench.batches == [[0], [3]]


def test_a_slow_batch_does_not_hold_up_the_others(bench, monkeypatch):
    monkeypatch.setattr(scheduling, "_PATIENCE", 0.01)
    assert bench.submit([1]).result(60) == [1] and not bench.first.done()


@pytest.mark.parametrize("beam_size", [1, 3])
def test_a_watcher_ends_the_search_of_its_own_example(trained, beam_size):
    runner = seqtrain.load(trained)._runner({"beam_size": beam_size})
    first, second = runner.inputs.examples([{"source": "red fox runs here"}] * 2)
    outputs = runner.answers([replace(first, watcher=lambda ids: len(ids) < 2), second])
    assert [output.text for output in outputs] == ["RED FOX", "RED FOX RUNS HERE"]


def test_no_term_is_forced_for_a_client_that_has_left(trained, monkeypatch):
    Path("terms.tsv").write_text("fox\tOWL\n")
    loaded = seqtrain.load(trained)._runner({}).loaded
    decode = replace(loaded.config.decode, glossary="terms.tsv")
    runner = open_runner(replace(loaded, config=replace(loaded.config, decode=decode)))
    monkeypatch.setattr(runner.generator, "search", lambda *_: [[Output("RED")]])
    (example,) = runner.inputs.examples([{"source": "red fox"}])
    assert "OWL" in runner.answers([example])[0].text
    assert runner.answers([replace(example, watcher=lambda ids: False)])[0].text == "RED"


def test_an_export_leaves_out_what_is_no_longer_wanted(exported):
    runner = seqtrain.load(exported)._runner({})
    first, second = runner.inputs.examples([{"source": "red fox"}] * 2)
    outputs = runner.answers([replace(first, watcher=lambda ids: False), second])
    assert [output.text for output in outputs] == ["", "RED FOX"]


def test_as_many_batches_run_at_once_as_the_model_can_take(monkeypatch):
    monkeypatch.setattr(scheduling, "_PATIENCE", 600)
    meeting = threading.Barrier(2, timeout=60)

    def work(examples):
        return [meeting.wait()]

    examples = [Example(n, {"source": np.zeros(9, int)}) for n in range(2)]
    with closing(scheduling.Scheduler(tokens=10, at_once=2)) as scheduler:
        assert sorted(scheduler.run(work, examples, threading.Event())) == [0, 1]
