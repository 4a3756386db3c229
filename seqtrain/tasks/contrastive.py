"""The task of embedding sentences, each closer to its partner than to the rest of the update."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqtrain.data.example import Example, is_thread_safe, thread_safe
from seqtrain.data.ragged import Array
from seqtrain.data.strings import Fields
from seqtrain.errors import UserError
from seqtrain.nn.packed import Packed
from seqtrain.tasks.keys import ContrastiveConfig
from seqtrain.tasks.metrics import Metrics, spearman
from seqtrain.tasks.task import Task, Update
from seqtrain.vocab.vocabulary import Vocabulary

_ROLES = 3  # anchor, positive, hard negative
_ANCHORS_AT_A_TIME = 512


@dataclass(frozen=True)
class SentenceBatch:
    texts: Packed
    slots: Tensor  # [texts]: each one's place in the flattened [examples, roles]
    hashes: Tensor  # [examples, roles]: equal for equal texts


def _hash(ids: Array) -> int:
    return int.from_bytes(hashlib.blake2b(ids.tobytes(), digest_size=7).digest())


def _false_negatives(hashes: Tensor, rows: Tensor) -> Tensor:
    """`[rows, 2 * examples]`: the other texts that are as right for an anchor as its positive."""
    anchors, positives = hashes[rows, 0, None, None], hashes[rows, 1, None, None]
    right = (hashes[:, 1:] == positives) | (hashes[:, 1:] == anchors)  # [rows, examples, 2]
    right[:, :, 0] |= hashes[:, 0] == anchors[:, 0]  # a second positive of the same anchor
    return right.flatten(1).scatter_(1, 2 * rows[:, None], False)


class Contrastive(Task):
    """InfoNCE. An example with one text is its own positive, under other dropout masks."""

    Config: ClassVar[Any] = ContrastiveConfig
    model: Any  # has `read`, `encode` and `dim`

    def __init__(
        self, model: nn.Module, vocabulary: Vocabulary, temperature: float, pooling: str
    ) -> None:
        super().__init__(model)
        if not all(hasattr(model, name) for name in ("read", "encode", "dim")):
            raise UserError("task=contrastive needs a model with `read`, `encode` and `dim`.")
        self.eos_id = vocabulary["source"].eos_id
        self.temperature = temperature
        self.pooling = pooling
        self.padding, self.cpu_tokens = self.model.padding, self.model.cpu_tokens

    @property
    def collates_ahead(self) -> bool:
        return super().collates_ahead and is_thread_safe(self.model.read)

    def _embed(self, texts: Packed) -> Tensor:
        states = self.model.encode(texts).float()
        layout = texts.layout
        pooled = (
            states[layout.offsets[:-1]] if self.pooling == "first" else layout.pad(states).sum(1)
        )
        return F.normalize(pooled)

    @thread_safe
    def collate(self, examples: Sequence[Example]) -> SentenceBatch:
        texts = {}
        hashes = np.full((len(examples), _ROLES), -1)
        for number, example in enumerate(examples):
            anchor, *others = example.sources
            for role, ids in enumerate([anchor, *(others or [anchor])]):
                if role < 2 or len(ids):
                    seed = example.update_seed + role  # each role has masks of its own
                    text = replace(example, ids={"source": ids}, update_seed=seed)
                    texts[_ROLES * number + role] = text
                    hashes[number, role] = _hash(ids)
        packed = self.model.read(list(texts.values()), self.eos_id)
        return SentenceBatch(packed, torch.tensor(list(texts)), torch.from_numpy(hashes))

    def counts(self, examples: Sequence[Example]) -> dict[str, float]:
        return {"info_nce": len(examples)}

    def forward(self, batch: SentenceBatch) -> dict[str, Tensor]:
        """Return `[examples, roles, dim]`, with zeros for a negative that is not given."""
        vectors = self._embed(batch.texts)
        block = vectors.new_zeros(batch.hashes.numel(), vectors.shape[1])
        return {"vectors": block.index_copy(0, batch.slots, vectors).unflatten(0, (-1, _ROLES))}

    def backward(self, update: Update) -> list[dict[str, Tensor]]:
        """Gradient caching (Gao et al. 2021): only one micro-batch at a time keeps activations."""
        once = len(update.batches) == 1
        seeds = torch.randint(1 << 62, (len(update.batches),)).tolist()

        def embed(number: int) -> Tensor:
            torch.manual_seed(seeds[number])  # both passes get the same dropout masks
            return update.forward(number)["vectors"]

        with update.together(), torch.set_grad_enabled(once):
            parts = [embed(number) for number in range(len(update.batches))]
            nothing = torch.zeros(0, _ROLES, self.model.dim, device=self.device)
            mine = torch.cat([nothing, *parts[: update.real_batches]]).detach()
        vectors, start = update.gather(mine)
        own_hashes = [batch.hashes for batch in update.batches[: update.real_batches]]
        none = torch.zeros(0, _ROLES, dtype=torch.long, device=self.device)
        hashes, _ = update.gather(torch.cat([none, *own_hashes]))
        losses, gradients = self._differentiate(vectors, hashes)
        loss = losses[start : start + len(mine)].sum()
        for number, part in enumerate(parts):
            real = number < update.real_batches
            gradient = gradients[start : start + len(part)] if real else torch.zeros_like(part)
            update.backward(number, ((part if once else embed(number)) * gradient).sum())
            start += len(part)
        return [{"info_nce": loss}]

    def _differentiate(self, vectors: Tensor, hashes: Tensor) -> tuple[Tensor, Tensor]:
        """Return each anchor's loss, and the gradient of their mean with respect to the vectors."""
        vectors = vectors.detach().requires_grad_()
        losses = []
        absent = ~vectors[:, 1:].flatten(0, 1).any(1)
        for rows in torch.arange(len(vectors), device=vectors.device).split(_ANCHORS_AT_A_TIME):
            logits = vectors[rows, 0] @ vectors[:, 1:].flatten(0, 1).T / self.temperature
            logits = logits.masked_fill(absent | _false_negatives(hashes, rows), -torch.inf)
            loss = F.cross_entropy(logits, 2 * rows, reduction="none")
            (loss.sum() / len(vectors)).backward()
            losses.append(loss.detach())
        assert vectors.grad is not None
        return torch.cat(losses), vectors.grad

    def sums(self, batch: SentenceBatch) -> dict[str, Tensor]:
        return {}

    def vectors(self, texts: Sequence[Array]) -> Array:
        """`[texts, dim]`, each of length 1."""
        packed = self.model.read([Example(0, {"source": ids}) for ids in texts], self.eos_id)
        return self._embed(self.to_device(packed)).cpu().numpy()

    def answers(self, examples: Sequence[Example]) -> list[Array]:
        return list(self.vectors([example.sources[0] for example in examples]))

    def as_line(self, answer: Array) -> str:
        return f"[{', '.join(f'{value:.7g}' for value in answer)}]"

    def as_python(self, answers: list[Array]) -> Array:
        return np.array(answers, np.float32).reshape(len(answers), self.model.dim)

    def predict(self, examples: Sequence[Example]) -> list[float]:
        """The cosine of each pair of sentences."""
        pairs = self.vectors([ids for example in examples for ids in example.sources])
        return [round(cosine, 6) for cosine in (pairs[::2] * pairs[1::2]).sum(1).tolist()]

    def output_metrics(self, outputs: Sequence[float], texts: Sequence[Fields]) -> Metrics:
        return self.metrics({}, outputs, texts)

    def metrics(
        self, sums: Mapping[str, float], outputs: Sequence[float], texts: Sequence[Fields]
    ) -> Metrics:
        """The loss here is the squared gap between cosines and scores, with the top score as 1."""
        scores = np.array([float(fields["score"]) for fields in texts])
        gaps = np.array(outputs) - scores / max(1e-9, np.abs(scores).max())
        return {"loss": float(np.mean(gaps**2)), "spearman": spearman(outputs, scores.tolist())}
