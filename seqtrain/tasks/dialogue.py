"""The task of replying in two passes: a draft, and the reply that is built on it."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from seqtrain.data.corpus import Example
from seqtrain.data.fields import Fields
from seqtrain.models.deliberation import Deliberation
from seqtrain.nn.loss import label_scores, linear_cross_entropy, log_prob_chunks
from seqtrain.tasks.metrics import perplexity
from seqtrain.tasks.seq2seq import Batch, Output, Seq2Seq, scored_sums
from seqtrain.tasks.task import Metrics

_TERMS = ("draft", "cross_entropy")


class Dialogue(Seq2Seq):
    """Perplexity and accuracy are those of the second pass."""

    model: Deliberation

    def counts(self, examples: Sequence[Example]) -> dict[str, float]:
        return dict.fromkeys(_TERMS, self.target_tokens(examples))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        passes = self.model.both_passes(batch.source, batch.target)
        weight = self.model.output_weight()
        return {
            term: linear_cross_entropy(states, weight, batch.labels, self.label_smoothing)
            for term, states in zip(_TERMS, passes, strict=True)
        }

    def sums(self, batch: Batch) -> dict[str, Tensor]:
        weight = self.model.output_weight()
        draft, final = (
            scored_sums(*label_scores(log_prob_chunks(states, weight), batch.labels))
            for states in self.model.both_passes(batch.source, batch.target)
        )
        return {**final, "draft": draft["cross_entropy"]}

    def metrics(
        self, sums: Mapping[str, float], outputs: Sequence[Output], texts: Sequence[Fields]
    ) -> Metrics:
        draft_ppl = perplexity(sums["draft"], sums["tokens"])
        return {**super().metrics(sums, outputs, texts), "draft_ppl": draft_ppl}
