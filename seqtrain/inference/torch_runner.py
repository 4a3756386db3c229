"""Run a torch model, on one or more devices."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import torch
from torch import nn

from seqtrain.config.schema import Config
from seqtrain.data.corpus import Corpus
from seqtrain.data.example import Example
from seqtrain.data.strings import Fields
from seqtrain.distributed.devices import pass_tokens
from seqtrain.distributed.group import Parallel
from seqtrain.engine.evaluation import Evaluator, in_batches, on_devices
from seqtrain.engine.precision import autocast, choose_precision, kernel_settings
from seqtrain.engine.state import TokenLimits
from seqtrain.errors import UserError
from seqtrain.generation.generator import Generator
from seqtrain.inference.runner import Runner, Work
from seqtrain.nn.weights import task_weights, unwrapped
from seqtrain.tasks.contrastive import Contrastive
from seqtrain.tasks.evaluation import Evaluation
from seqtrain.tasks.metrics import Metrics
from seqtrain.tasks.scoring import Scorer
from seqtrain.tasks.seq2seq import Seq2Seq
from seqtrain.tasks.task import Heatmap, Task
from seqtrain.text.output import is_finite
from seqtrain.training import build
from seqtrain.training.loading import Loaded

T = TypeVar("T")


@torch.no_grad()
def _task_around(model: nn.Module, loaded: Loaded) -> Task:
    task = build.build_task(loaded.config, model, loaded.vocabulary)
    if loaded.task_weights:
        for name, tensor in task_weights(task).items():
            if name in loaded.task_weights:
                tensor.copy_(loaded.task_weights[name])
    # A model may have no parameters, if its task has them all.
    return task.to(next(model.parameters(), torch.empty(0)).device).eval()


class TorchRunner(Runner):
    loaded: Loaded

    def __init__(self, loaded: Loaded, models: Sequence[nn.Module]) -> None:
        super().__init__(loaded)
        config = loaded.config
        self._models = models
        self.tasks = [_task_around(model, loaded) for model in models]
        self.searches = isinstance(self.tasks[0], Seq2Seq)
        self.gives_vectors = isinstance(self.tasks[0], Contrastive)
        self.device = self.tasks[0].device
        cards = [task.device for task in self.tasks]
        self.precision = choose_precision(config.parallel.precision, Parallel(self.device), cards)
        limit = pass_tokens(config.batch.valid_tokens, self.device, 2 * self.tasks[0].cpu_tokens)
        self.token_limits = TokenLimits(limit, limit)

    def with_config(self, config: Config) -> "TorchRunner":
        return TorchRunner(replace(self.loaded, config=config), self._models)

    def seq2seq(self) -> Seq2Seq:
        self.require_search()
        assert isinstance(self.tasks[0], Seq2Seq)
        return self.tasks[0]

    @property
    def generator(self) -> Generator:
        return self.seq2seq().generator

    @property
    def scorer(self) -> Scorer:
        return self.seq2seq().scorer

    @property
    def bleu_tokenizer(self) -> str:
        """A task of the user's may have another default."""
        return self.seq2seq().bleu_tokenizer

    @property
    def is_on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def module(self) -> nn.Module:
        return unwrapped(self._models[0])

    @torch.no_grad()
    def heatmap(self, example: Example) -> Heatmap | None:
        return self.seq2seq().heatmap(example)

    def shared_by_threads(self) -> AbstractContextManager[None]:
        """The settings are global, so one thread would otherwise restore them under another."""
        return kernel_settings(self.device, self.precision.dtype)

    def evaluation(self, corpus: Corpus) -> Evaluation:
        evaluator = Evaluator(Parallel(self.device), self.token_limits, self.precision)
        return evaluator(self.tasks[0], corpus, "evaluating")

    def not_finite(self, what: str) -> Exception:
        return self.precision.not_finite(what)

    def as_line(self, answer: Any) -> str:
        return self.tasks[0].as_line(answer)

    def as_python(self, answers: list[Any]) -> Any:
        return self.tasks[0].as_python(answers)

    def output_metrics(self, outputs: Sequence[Any], texts: Sequence[Fields]) -> Metrics:
        return self.tasks[0].output_metrics(outputs, texts)

    def _answers(self, examples: Sequence[Example]) -> list[Any]:
        hypotheses = self.tasks[0].hypotheses
        return self._on_tasks(lambda task, batch: task.answers(batch), examples, hypotheses)

    def _in_batches(self, work: Work[T], examples: Sequence[Example], hypotheses: int) -> list[T]:
        return self._on_tasks(lambda task, batch: work(task.generator, batch), examples, hypotheses)

    def _on_tasks(
        self,
        work: Callable[[Any, Sequence[Example]], list[T]],
        examples: Sequence[Example],
        hypotheses: int,
    ) -> list[T]:
        return self.precision.run(partial(self._share_out, work, examples, hypotheses), is_finite)

    def _share_out(
        self,
        work: Callable[[Any, Sequence[Example]], list[T]],
        examples: Sequence[Example],
        hypotheses: int,
    ) -> list[T]:
        def refuse(example: Example) -> UserError:
            return UserError(
                f"{self.inputs.origin(example.index)} does not fit in memory. Lower "
                "decode.max_input_length or decode.beam_size."
            )

        def on_device(task: Task, mine: list[Example]) -> list[T]:
            with torch.no_grad(), autocast(task.device, self.precision.dtype):
                batches = in_batches(
                    partial(work, task),
                    mine,
                    lambda e: task.cost(e) * hypotheses,
                    self.token_limits,
                    refuse,
                )
                return [result for _, results in batches for result in results]

        with kernel_settings(self.device, self.precision.dtype):
            return on_devices(on_device, self.tasks, examples)
