"""Predict and score texts with fixed settings, whichever library runs the model."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

from seqtrain.config.checks import with_values
from seqtrain.config.schema import Config
from seqtrain.data.corpus import Corpus
from seqtrain.data.example import Example
from seqtrain.data.ragged import Array
from seqtrain.data.strings import Fields
from seqtrain.errors import InputTooLong, UserError
from seqtrain.generation.generator import Generator
from seqtrain.generation.hypotheses import Hypothesis, n_best, scored
from seqtrain.inference.findings import Findings
from seqtrain.inference.inputs import Inputs
from seqtrain.keys import Keys
from seqtrain.progress import log
from seqtrain.tasks.evaluation import Evaluation
from seqtrain.tasks.metrics import Metrics
from seqtrain.tasks.scoring import Scorer
from seqtrain.text.output import Output, is_finite
from seqtrain.text.review import Reviewer
from seqtrain.training.trained import Trained

if TYPE_CHECKING:
    from torch import nn

    from seqtrain.tasks.task import Heatmap

T = TypeVar("T")
Work = Callable[[Generator, Sequence[Example]], list[T]]


class Runner(ABC):
    """Works through any number of examples in batches, and counts what is notable.

    Attributes:
        searches: Whether it has a `generator` and a `scorer`. Those of other models are refused.
        gives_vectors: Whether its answers are embeddings.
    """

    searches = True
    gives_vectors = False

    def __init__(self, loaded: Trained) -> None:
        self.loaded = loaded
        self.config = loaded.config
        self.vocabulary = loaded.vocabulary
        self.inputs = Inputs(loaded)
        self.findings = self.inputs.findings
        self.review = Reviewer(loaded.confidence, loaded.vocabulary.conventions.scripts)

    @abstractmethod
    def with_config(self, config: Config) -> "Runner":
        """Return one for the same weights."""

    @property
    @abstractmethod
    def generator(self) -> Generator: ...

    @property
    @abstractmethod
    def scorer(self) -> Scorer: ...

    @property
    @abstractmethod
    def is_on_gpu(self) -> bool: ...

    @abstractmethod
    def evaluation(self, corpus: Corpus) -> Evaluation: ...

    @abstractmethod
    def module(self) -> "nn.Module": ...

    @abstractmethod
    def heatmap(self, example: Example) -> "Heatmap | None": ...

    @abstractmethod
    def not_finite(self, what: str) -> Exception: ...

    @abstractmethod
    def _in_batches(self, work: Work[T], examples: Sequence[Example], hypotheses: int) -> list[T]:
        """Return the work's result for each example, in their order."""

    @property
    def bleu_tokenizer(self) -> str:
        return str(self.config.task.arguments()["bleu_tokenizer"])

    @property
    def batches_at_once(self) -> int:
        """How many threads it takes to keep it busy."""
        return 1

    def with_values(self, values: Keys) -> "Runner":
        return self.with_config(with_values(self.config, values))

    def with_new_findings(self) -> "Runner":
        """Return one that has counted nothing yet, at next to no cost."""
        runner = copy.copy(self)
        runner.inputs = copy.copy(self.inputs)
        runner.findings = runner.inputs.findings = Findings()
        return runner

    def shared_by_threads(self) -> AbstractContextManager[None]:
        """Several threads may use it inside this context."""
        return nullcontext()

    def require_search(self) -> None:
        if not self.searches:
            raise UserError("this model does not write texts, so it has no scores or n-best lists.")

    def as_line(self, answer: Any) -> str:
        return str(answer)

    def as_python(self, answers: list[Any]) -> Any:
        return list(map(self.as_line, answers))

    def output_metrics(self, outputs: Sequence[Any], texts: Sequence[Fields]) -> Metrics:
        return self.scorer.scores(outputs, texts)

    def _answers(self, examples: Sequence[Example]) -> list[Any]:
        def work(generator: Generator, batch: Sequence[Example]) -> list[Output]:
            return [outputs[0] for outputs in generator.candidates(batch)]

        return self._in_batches(work, examples, self.config.decode.width)

    def _checked(self, find: Callable[[], list[T]], examples: Sequence[Example]) -> list[T]:
        """A score that is not finite is an error."""
        try:
            results = find()
        except InputTooLong as error:  # a sentence of it, whose file the generator cannot know
            raise InputTooLong(self.inputs.origin(error.index), error.index, error.limit) from None
        for example, result in zip(examples, results, strict=True):
            if not is_finite(result):
                raise self.not_finite(f"{self.inputs.origin(example.index)}: the model's score")
        return results

    def _map(self, work: Work[T], examples: Sequence[Example], hypotheses: int) -> list[T]:
        self.require_search()
        return self._checked(lambda: self._in_batches(work, examples, hypotheses), examples)

    def answers(self, examples: Sequence[Example]) -> list[Any]:
        answers = self._checked(lambda: self._answers(examples), examples)
        self.findings.add_outputs(answers)
        return answers

    def n_best(self, examples: Sequence[Example]) -> list[list[Hypothesis]]:
        def encode(text: str) -> Array:
            return self.inputs.encode("target", text)[0]

        def work(
            generator: Generator, batch: Sequence[Example]
        ) -> list[tuple[Output, list[Hypothesis]]]:
            return n_best(generator, batch, encode, self.review)

        found = self._map(work, examples, self.config.decode.width)
        self.findings.add_outputs(first for first, _ in found)
        return [hypotheses for _, hypotheses in found]

    def score(self, examples: Sequence[Example], texts: Sequence[str]) -> list[Hypothesis]:
        text_of = {example.index: text for example, text in zip(examples, texts, strict=True)}

        def work(generator: Generator, batch: Sequence[Example]) -> list[Hypothesis]:
            return scored(generator, [(text_of[pair.index], [pair]) for pair in batch])

        return self._map(work, examples, 1)

    def token_sums(self, examples: Sequence[Example]) -> list[list[float]]:
        """Return each target's log-probability, its length, and its right tokens if known."""
        return self._map(lambda generator, batch: generator.token_sums(batch), examples, 1)

    def log_findings(self) -> None:
        for finding in self.findings.warnings():
            log.warning("%s", finding)
        if self.config.decode.glossary:
            log.info("%s", self.findings.of_glossary())

    def warn(self) -> None:
        for finding in self.findings.warnings():
            warnings.warn(finding, stacklevel=3)
        if self.findings.steps.forced_terms:
            warnings.warn(self.findings.of_glossary(), stacklevel=3)
