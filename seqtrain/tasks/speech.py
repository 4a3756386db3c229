"""The task of transcribing audio, with a CTC loss beside the decoder's."""

from collections.abc import Iterable, Sequence

import torch.nn.functional as F
from torch import Tensor

from seqtrain.data.corpus import Example
from seqtrain.data.fields import AUDIO
from seqtrain.models.conformer import Conformer, Utterances
from seqtrain.models.transformer import CachedDecoder
from seqtrain.nn.loss import label_scores, linear_cross_entropy, log_prob_chunks
from seqtrain.search.ctc import WithCTC
from seqtrain.search.stepper import Stepper
from seqtrain.tasks.seq2seq import Batch, Seq2Seq, scored_sums


class Speech(Seq2Seq):
    """The start mark, which no text holds, serves as CTC's blank."""

    model: Conformer

    def calibrate(self, examples: Iterable[Example]) -> None:
        self.model.calibrate(examples)

    def counts(self, examples: Sequence[Example]) -> dict[str, float]:
        return dict.fromkeys(["cross_entropy", "ctc"], self.target_tokens(examples))

    def _passes(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the decoder's states and the summed CTC loss."""
        model, frames, tokens = self.model, batch.source.layout, batch.target.layout
        memory = model.encode(batch.source)
        ctc = F.ctc_loss(
            model.ctc_log_probs(memory, frames).transpose(0, 1),
            tokens.pad(batch.labels),
            frames.lengths,
            tokens.lengths - 1,
            blank=self.vocabulary["target"].bos_id,
            reduction="sum",
            zero_infinity=True,  # evaluation keeps audio that is too short for its text
        )
        return model.decode(batch.target, (memory, frames)), ctc

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        (states, ctc), share = self._passes(batch), self.model.ctc_weight
        weight = self.model.output_weight()
        loss = linear_cross_entropy(states, weight, batch.labels, self.label_smoothing)
        return {"cross_entropy": (1 - share) * loss, "ctc": share * ctc}

    def sums(self, batch: Batch) -> dict[str, Tensor]:
        states, ctc = self._passes(batch)
        chunks = log_prob_chunks(states, self.model.output_weight())
        sums, share = scored_sums(*label_scores(chunks, batch.labels)), self.model.ctc_weight
        return {**sums, "cross_entropy": (1 - share) * sums["cross_entropy"], "ctc": share * ctc}

    def _is_blank(self, example: Example) -> bool:
        return len(example.ids[AUDIO]) == 0

    def _start(self, source: Utterances) -> Stepper:
        model, layout, tokenizer = self.model, source.layout, self.vocabulary["target"]
        memory = model.encode(source)
        decoder = CachedDecoder(model, model.decoder, (memory, layout))
        if not (self.decoding.ctc_weight and model.ctc_weight):
            return decoder
        log_probs, marks = model.ctc_log_probs(memory, layout), (tokenizer.bos_id, tokenizer.eos_id)
        return WithCTC(decoder, log_probs, layout.mask, *marks, self.decoding.ctc_weight)
