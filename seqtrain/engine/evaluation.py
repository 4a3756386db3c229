"""Score a split, shared out over the ranks, so that every rank gets the same metrics."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from seqtrain.data.corpus import Corpus
from seqtrain.data.example import Example
from seqtrain.data.plan import micro_batches, split_over_ranks
from seqtrain.data.ragged import Array
from seqtrain.distributed.group import Parallel
from seqtrain.engine.memory import release_memory
from seqtrain.engine.precision import Precision, evaluating
from seqtrain.engine.state import TokenLimits
from seqtrain.engine.train_step import too_large
from seqtrain.errors import is_out_of_memory
from seqtrain.nn.transfer import to_device
from seqtrain.progress import Progress, log
from seqtrain.tasks.evaluation import Evaluation, by_part
from seqtrain.tasks.task import Task

T = TypeVar("T")


def in_batches(
    work: Callable[[Sequence[Example]], T],
    examples: Sequence[Example],
    cost: Callable[[Example], int],
    token_limits: TokenLimits,
    refuse: Callable[[Example], Exception],
) -> Iterator[tuple[Sequence[Example], T]]:
    """Work through examples, longest first, in batches that shrink when memory runs out."""
    done = 0
    while True:
        limit = token_limits.valid_tokens
        start = done
        sizes = list(map(cost, examples[start:]))
        for cut in micro_batches(sizes, limit):
            batch = examples[start + cut.start : start + cut.stop]
            try:
                result = work(batch)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if len(batch) == 1:
                    raise refuse(batch[0]) from None
                token_limits.valid_tokens = sum(sizes[cut]) // 2
                cause = str(error)
                log.info(
                    "out of memory: going on with batch.valid_tokens=%d", token_limits.valid_tokens
                )
                break
            done += len(batch)
            yield batch, result
        else:
            return
        release_memory(cause)  # only now has the error let go of the failed pass


def on_devices(
    work: Callable[[Task, list[Example]], list[T]],
    tasks: Sequence[Task],
    examples: Sequence[Example],
) -> list[T]:
    """Each task gets a share, longest first, and a thread. The results are in the given order."""
    sizes = np.array([example.size for example in examples], np.int64)
    shares = split_over_ranks(np.arange(len(examples)), sizes, len(tasks))
    own = [[examples[place] for place in share] for share in shares]
    if len(tasks) == 1:
        parts = [work(tasks[0], own[0])]
    else:
        with ThreadPoolExecutor(len(tasks)) as pool:
            parts = list(pool.map(work, tasks, own))
    results = [result for part in parts for result in part]
    return [results[place] for place in np.argsort(np.concatenate(shares))]


@dataclass(frozen=True)
class Evaluator:
    parallel: Parallel
    token_limits: TokenLimits
    precision: Precision
    check_signals: Callable[[], None] = lambda: None

    def __call__(
        self, task: Task, corpus: Corpus, label: str, indices: Array | None = None
    ) -> Evaluation:
        """Score the corpus, or only these of its examples."""
        chosen = np.arange(len(corpus)) if indices is None else np.sort(indices)
        return self.precision.run(
            lambda: self._evaluate(task, corpus, label, chosen), lambda found: found.is_finite
        )

    def _evaluate(self, task: Task, corpus: Corpus, label: str, indices: Array) -> Evaluation:
        parallel = self.parallel
        mine = corpus.examples(
            split_over_ranks(indices, corpus.sizes, parallel.world_size)[parallel.rank]
        )
        chosen = set(indices.tolist())
        texts = [fields for index, fields in enumerate(corpus.texts()) if index in chosen]
        predicted_as = indices[task.predicted_as(texts)].tolist()
        with Progress(label, sum(example.size for example in mine)) as progress:
            with parallel.sync_errors():
                share = self._score(task, corpus, mine, set(predicted_as), progress)
            sums: Counter[str] = Counter()
            counts: Counter[str] = Counter()
            outputs: dict[int, Any] = {}
            for rank_sums, rank_counts, rank_outputs in parallel.gather(share):
                sums.update(rank_sums)
                counts.update(rank_counts)
                outputs.update(rank_outputs)
            self.token_limits.valid_tokens = min(parallel.gather(self.token_limits.valid_tokens))

            ordered = [outputs[index] for index in predicted_as]
            loss = sum(sums[name] / max(1, count) for name, count in counts.items() if name in sums)
            metrics = {"loss": loss, "examples": len(indices), **task.metrics(sums, ordered, texts)}
            if len(corpus.parts) > 1:
                metrics |= by_part(task.output_metrics, corpus.part_names(indices), ordered, texts)
        # A metric of the user's may read a clock or draw a number, and it decides when a run ends.
        return Evaluation(parallel.of_main(metrics), ordered, texts)

    def _score(
        self,
        task: Task,
        corpus: Corpus,
        examples: list[Example],
        predicted: set[int],
        progress: Progress,
    ) -> tuple[Counter[str], dict[str, float], dict[int, Any]]:
        def score(batch: Sequence[Example]) -> tuple[dict[str, float], dict[int, Any]]:
            self.check_signals()
            terms = task.sums(to_device(task.collate(batch), self.parallel.device))
            asked = [example for example in batch if example.index in predicted]
            found = zip(asked, task.predict(asked) if asked else [], strict=True)
            sums = {name: float(value) for name, value in terms.items()}
            return sums, {example.index: output for example, output in found}

        def refuse(example: Example) -> Exception:
            return too_large(corpus, example, "decode.max_input_length or decode.beam_size")

        sums: Counter[str] = Counter()
        outputs: dict[int, Any] = {}
        task.eval()
        with evaluating(self.parallel.device, self.precision.dtype):
            batches = in_batches(
                score, examples, lambda e: task.cost(e) * task.hypotheses, self.token_limits, refuse
            )
            for batch, (terms, predictions) in batches:
                sums.update(terms)
                outputs.update(predictions)
                progress.advance(sum(example.size for example in batch))
        return sums, task.counts(examples), outputs
