"""What the sequence-to-sequence task needs of a model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqtrain.data.example import Example, thread_safe
from seqtrain.data.ragged import Array
from seqtrain.errors import UserError
from seqtrain.nn.loss import scored_sums
from seqtrain.nn.packed import Packed
from seqtrain.nn.predictions import Logits, States
from seqtrain.nn.transfer import to_device
from seqtrain.nn.weights import unwrapped
from seqtrain.search.stepper import Stepper


def joined(sources: Sequence[Array], eos_id: int) -> Array:
    """Several sources as one, each with EOS."""
    return np.concatenate([part for ids in sources for part in (ids, (eos_id,))])


class EncoderDecoder(nn.Module):
    """A model that writes text. A subclass gives `forward`, and then has every search.

    With `output_weight` it has the fused loss. Sources end with EOS, and targets start with BOS.

    Attributes:
        padding: As in `Task`. By default only attention sees padding, so it may be much.
        loss_names: The keys of what `loss` returns, if it has several terms.
    """

    padding = 4.0
    loss_names: tuple[str, ...] = ("cross_entropy",)
    perplexity_names: tuple[str, ...] = ()  # further loss terms that have a perplexity
    cpu_tokens = 4096
    least_size = 0
    target_entries = 0  # of the vocabulary, once the model is built for a run

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for unused, hook in (("loss_terms", "loss"), ("start_search", "start")):
            if unused in vars(cls):
                raise UserError(
                    f"{cls.__name__}.{unused} would never be called. Name it {hook}, "
                    "and reach the built-in one by super()."
                )

    @thread_safe
    def read(self, examples: Sequence[Example], eos_id: int) -> Any:
        """Make the `source` that the other methods get, on the CPU.

        By default it is a `Packed` in which an example's sources follow each other.

        Args:
            examples: Those of one micro-batch, longest first.
            eos_id: The source tokenizer's EOS.
        """
        sources = [joined(example.sources, eos_id) for example in examples]
        return Packed.of(sources, [example.seed for example in examples])

    def forward(self, source: Any, target: Packed) -> Tensor:
        """Return `[target tokens, dim]`: for each token, the state that predicts the next.

        It may return logits in their place, and either may be padded as `[sentences, longest, n]`.
        """
        raise NotImplementedError

    def output_weight(self) -> Tensor | None:
        """Return `[vocabulary, dim]`, which turns states into logits, if `forward` gives states."""
        return None

    def predictions(self, source: Any, target: Packed) -> States | Logits:
        """Call `forward`, and find out what it has returned."""
        returned = self(source, target)
        weight = self.output_weight()
        layout = target.layout
        if isinstance(returned, Tensor):
            is_padded = returned.ndim == 3 and returned.shape[:2] == layout.mask.shape
            values = layout.unpad(returned) if is_padded else returned
            if values.shape[:-1] == target.ids.shape:
                entries = self.target_entries if weight is None else len(weight)
                could_be_logits = entries in (values.shape[1], 0)
                if weight is not None and values.shape[1] == weight.shape[1]:
                    if could_be_logits:
                        self._require_declared_states()
                    return States(values, weight)
                if could_be_logits:
                    return Logits(values)
        found = list(returned.shape) if isinstance(returned, Tensor) else type(returned).__name__
        states = "" if weight is None else f", or states with {weight.shape[1]} in the last place"
        raise UserError(
            f"{type(unwrapped(self)).__name__}.forward has returned {found}. It has to give logits "
            f"as {[len(target.ids), self.target_entries]} (target tokens, vocabulary) or as "
            f"{[*layout.mask.shape, self.target_entries]} (sentences, longest, vocabulary){states}."
        )

    def _require_declared_states(self) -> None:
        """The shape does not tell, so only a class that has given both methods is sure to agree."""
        owners = [vars(each) for each in type(self).__mro__]
        nearest = next(own for own in owners if "forward" in own or "output_weight" in own)
        if "output_weight" not in nearest:
            raise UserError(
                f"{type(self).__name__}.forward could return states or logits, since model.dim "
                "equals the size of the vocabulary. Give the class an output_weight that returns "
                "None for logits, or super().output_weight() for states."
            )

    def start(self, source: Any) -> Stepper:
        """Begin a search. This default runs `forward` anew at every step; a cache is faster."""
        return _Recomputing(self, source)

    def loss(
        self, source: Any, target: Packed, labels: Tensor, smoothing: float
    ) -> Tensor | dict[str, Tensor]:
        """Return the cross-entropy, or each of `loss_names`, summed over the target tokens."""
        return self.predictions(source, target).cross_entropy(labels, smoothing)

    def log_probs(self, source: Any, target: Packed) -> Iterator[Tensor]:
        """Yield `[target tokens, vocabulary]`, some rows at a time."""
        return self.predictions(source, target).log_probs()

    def validation_sums(self, source: Any, target: Packed, labels: Tensor) -> dict[str, Tensor]:
        return scored_sums(self.log_probs(source, target), labels)

    def windows(self, example: Example) -> list[Example]:
        """Return the parts of an input that are decoded one by one, if it is too long for one."""
        return [example]

    def measure_inputs(self, examples: Iterable[Example]) -> None:
        """Measure what a new model has to know of a spread of the training examples."""

    def source_attention(self, source: Any, target: Packed) -> Tensor | None:
        """Return `[sentences, longest target, longest source]`, if the model has such weights."""
        return None

    def normalizer(self) -> Callable[[str], str] | None:
        """Return the function that this model's transcripts usually go through before scoring."""
        return None


class _Recomputing:
    def __init__(self, model: EncoderDecoder, source: Packed) -> None:
        self.model = model
        self.device = source.ids.device
        sources = source.ids.cpu().split(source.layout.lengths.tolist())
        self.rows: list[tuple[Tensor, list[int]]] = [(ids, []) for ids in sources]

    def step(self, tokens: Tensor) -> Tensor:
        pairs = zip(self.rows, tokens.flatten().tolist(), strict=True)
        self.rows = [(source, [*target, token]) for (source, target), token in pairs]
        source, target = (
            to_device(Packed.of(s), self.device) for s in zip(*self.rows, strict=True)
        )
        found = self.model.predictions(source, target)
        newest = replace(found, values=found.values[target.layout.offsets[1:] - 1])
        log_probs = torch.cat(list(newest.log_probs()))[:, : self.model.target_entries or None]
        return log_probs.unflatten(0, tokens.shape)

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self.rows = [self.rows[row] for row in rows.tolist()]
