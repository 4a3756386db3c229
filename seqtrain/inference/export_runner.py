"""Run a translator that has been exported to CTranslate2. Nothing here imports torch."""

import logging
import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn, TypeVar

import ctranslate2
import numpy as np

from seqtrain.config.schema import Config
from seqtrain.data.corpus import Corpus
from seqtrain.data.example import Example
from seqtrain.data.plan import micro_batches
from seqtrain.distributed.devices import usable_cores
from seqtrain.errors import RunError, UserError, is_out_of_memory, summary
from seqtrain.generation.ctranslate2_generator import CTranslate2Generator
from seqtrain.generation.generator import Generator
from seqtrain.inference.exports.folder import Export
from seqtrain.inference.runner import Runner, Work
from seqtrain.progress import Progress
from seqtrain.store.files import damaged
from seqtrain.store.layout import EXPORTED_WEIGHTS
from seqtrain.tasks.evaluation import Evaluation, by_part
from seqtrain.tasks.metrics import Metrics, find_metrics, perplexity
from seqtrain.tasks.scoring import Scorer
from seqtrain.tasks.searching import outputs_to_score, search_metrics, with_candidates
from seqtrain.text.config import Decoding
from seqtrain.text.output import Output
from seqtrain.training.trained import decoding_of

T = TypeVar("T")
_MOST_CORES = 8  # unless OMP_NUM_THREADS names a number
_NARROW = 256
_THREADS_OF_WIDE = 4
_BATCH_TOKENS = {"cpu": 2048, "cuda": 32_768}


def _on_cores(config: Config, devices: int) -> tuple[int, int]:
    """How many batches run side by side, and the threads of each. They share the weights.

    That is faster than all threads on one batch. But a wide model answers sooner with several.
    """
    typed = os.environ.get("OMP_NUM_THREADS", "")
    cores = max(1, int(typed)) if typed.isdecimal() else min(usable_cores(), _MOST_CORES)
    is_narrow = (config.model.width() or math.inf) <= _NARROW
    threads = 1 if is_narrow else min(cores, _THREADS_OF_WIDE)
    return max(devices, cores // threads), threads


def open_translator(export: Export) -> Any:
    """With `parallel.precision=auto`, it computes in the type of the stored weights."""
    parallel = export.config.parallel
    gpus = 0 if parallel.device == "cpu" else ctranslate2.get_cuda_device_count()
    if parallel.device == "cuda" and not gpus:
        raise UserError(
            "parallel.device=cuda, but CTranslate2 sees no GPU. Use parallel.device=cpu."
        )
    devices = max(1, gpus) if parallel.devices == "auto" else parallel.devices
    if gpus and devices > gpus:
        raise UserError(f"parallel.devices={devices}, but there are {gpus} GPUs. Lower it.")
    device = "cuda" if gpus else "cpu"
    precision = "default" if parallel.precision == "auto" else parallel.precision
    if precision not in ("default", *ctranslate2.get_supported_compute_types(device)):
        raise UserError(f"parallel.precision={precision}: CTranslate2 lacks it here. Remove it.")
    replicas, threads = (1, 0) if gpus else _on_cores(export.config, devices)
    ctranslate2.set_log_level(logging.ERROR)
    try:
        return ctranslate2.Translator(
            str(export.folders[0]),
            device,
            device_index=list(range(devices)) if gpus else 0,
            inter_threads=replicas,
            intra_threads=threads,
            compute_type=precision,
        )
    except (RuntimeError, ValueError) as error:
        if is_out_of_memory(error):
            raise UserError("the model does not fit in the device's memory.") from None
        raise damaged(export.folders[0] / EXPORTED_WEIGHTS, summary(error)) from None


class ExportRunner(Runner):
    loaded: Export

    def __init__(self, export: Export, translator: Any) -> None:
        super().__init__(export)
        if self.config.decode.sample:
            raise UserError(
                "an export cannot sample, since CTranslate2's draws depend on the batch. Set "
                "decode.sample=false (in a request, a temperature of 0), or use the run."
            )
        self._translator = translator
        self._generator = self._generator_for(decoding_of(self.config, self.vocabulary))

    def _generator_for(self, decoding: Decoding) -> Generator:
        special = self.loaded.special_tokens
        return CTranslate2Generator(self._translator, special, self.vocabulary, decoding)

    def with_config(self, config: Config) -> "ExportRunner":
        return ExportRunner(replace(self.loaded, config=config), self._translator)

    @property
    def generator(self) -> Generator:
        return self._generator

    @cached_property
    def scorer(self) -> Scorer:
        keys = self.config.task.arguments()
        metrics = find_metrics(
            keys["metrics"], keys["bleu_tokenizer"], None, keys["rouge_stemming"]
        )
        return Scorer(metrics, keys["merge_references"])

    @property
    def is_on_gpu(self) -> bool:
        return bool(self._translator.device == "cuda")

    @property
    def batches_at_once(self) -> int:
        """One for each replica, and one that is prepared for it meanwhile."""
        return 2 * int(self._translator.num_translators)

    def module(self) -> NoReturn:
        raise UserError("an export has no torch module. Load its run.")

    def heatmap(self, example: Example) -> NoReturn:
        raise UserError("an export has no picture of its attention. Load its run.")

    def not_finite(self, what: str) -> Exception:
        return RunError(f"{what} is not finite. Set parallel.precision=float32.")

    def _in_batches(self, work: Work[T], examples: Sequence[Example], hypotheses: int) -> list[T]:
        if len(examples) == 1:
            return work(self._generator, examples)
        given = self.config.batch.valid_tokens
        limit = _BATCH_TOKENS[self._translator.device] if given == "auto" else given
        order = sorted(range(len(examples)), key=lambda place: -examples[place].size)
        cuts = micro_batches([examples[place].size * hypotheses for place in order], limit)
        batches = [[examples[place] for place in order[cut]] for cut in cuts]
        with ThreadPoolExecutor(self.batches_at_once) as pool:
            each = pool.map if batches[1:] else map
            parts = each(lambda batch: work(self._generator, batch), batches)
            results = [result for part in parts for result in part]
        return [results[place] for place in np.argsort(order)]

    def evaluation(self, corpus: Corpus) -> Evaluation:
        """It has no `accuracy`, for which CTranslate2 would have to name its first choices."""
        indices = np.arange(len(corpus))
        examples = corpus.examples(indices)
        texts = list(corpus.texts())
        with Progress("evaluating"):
            log_prob, tokens = np.sum(self.token_sums(examples), 0).tolist()
            metrics: Metrics = {"loss": -log_prob / tokens, "examples": len(examples)}
            metrics["ppl"] = perplexity(-log_prob, tokens)
            if not self.scorer.metrics:
                return Evaluation(metrics, [None] * len(examples), texts)
            firsts = self.scorer.firsts(texts)
            asked = sorted(set(firsts))
            found = dict(zip(asked, self._to_score([examples[n] for n in asked]), strict=True))
        outputs = [found[first] for first in firsts]
        metrics |= self.output_metrics(outputs, texts)
        metrics |= search_metrics(self.scorer, self._generator.decoding, outputs, texts)
        if len(corpus.parts) > 1:
            metrics |= by_part(self.output_metrics, corpus.part_names(indices), outputs, texts)
        return Evaluation(metrics, outputs, texts)

    def _to_score(self, examples: Sequence[Example]) -> list[Output]:
        widened = self._generator_for(
            with_candidates(self._generator.decoding, self.scorer.metrics)
        )

        def work(usual: Generator, batch: Sequence[Example]) -> list[Output]:
            return outputs_to_score(batch, widened, usual, self._answers)

        return self._map(work, examples, widened.decoding.width)
