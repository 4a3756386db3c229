"""Search and score with a torch model, on its device."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from seqtrain.data.example import Example
from seqtrain.data.ragged import Array
from seqtrain.errors import UserError
from seqtrain.generation.batches import Batch, Batcher
from seqtrain.generation.generator import Generator
from seqtrain.nn.loss import label_scores
from seqtrain.nn.transfer import to_device
from seqtrain.search.beam import beam_search
from seqtrain.search.ctc import WithCTC
from seqtrain.search.hypothesis import BeamHypothesis
from seqtrain.search.sampling import Sampler, choose_tokens, likeliest
from seqtrain.search.watched import WatchedConstraints
from seqtrain.text.config import Decoding


class TorchGenerator(Generator):
    def __init__(self, batcher: Batcher, decoding: Decoding) -> None:
        super().__init__(batcher.vocabulary, decoding)
        self.batcher = batcher
        self.model = batcher.model

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    def batch_of(self, pairs: Sequence[Example]) -> Batch:
        return to_device(self.batcher.pairs(pairs), self.device)

    def token_scores(self, pairs: Sequence[Example]) -> Sequence[Tensor]:
        """`[tokens, 2]` for each: a label's log-probability, and 1 if it was the first choice."""
        batch = self.batch_of(pairs)
        scores = label_scores(self.model.log_probs(batch.source, batch.target), batch.labels)
        on_host = torch.stack([column.float() for column in scores], 1).cpu()
        return on_host.split(list(map(self.batcher.scored_tokens, pairs)))

    def token_log_probs(self, pairs: Sequence[Example]) -> list[list[float]]:
        scores = zip(pairs, self.token_scores(pairs), strict=True)
        # A chat also has scores for its earlier replies.
        return [own[-len(self.labels(pair)) :, 0].tolist() for pair, own in scores]

    def token_sums(self, pairs: Sequence[Example]) -> list[list[float]]:
        """Here they are followed by the number of those that the model would have chosen."""
        totals = ((own.sum(0).tolist(), len(own)) for own in self.token_scores(pairs))
        return [[log_prob, tokens, right] for (log_prob, right), tokens in totals]

    def labels(self, pair: Example) -> Array:
        return self.batcher.labels(pair)

    def windows(self, example: Example) -> Sequence[Example]:
        return self.model.windows(example)

    def _search(self, examples: Sequence[Example]) -> list[list[BeamHypothesis]]:
        decoding = self.decoding
        tokenizer = self.vocabulary["target"]
        constraints = WatchedConstraints(
            [example.watcher for example in examples],
            tokenizer.bos_id,
            tokenizer.eos_id,
            list(map(self._cap, examples)),
            self.device,
            banned_ids=tokenizer.control_ids,
            invisible_ids=None if decoding.allow_blank else tokenizer.invisible_ids,
            prefixes=list(map(self._prefix, examples)),
            spelling=tokenizer.spelling(decoding.control_characters),
            no_repeat_ngram=decoding.no_repeat_ngram or 0,
            min_length=decoding.min_length or 0,
        )
        stepper = self.model.start(to_device(self.batcher.sources(examples), self.device))
        if isinstance(stepper, WithCTC):
            stepper.weight = decoding.ctc_weight
        if decoding.sample:
            sampler = Sampler(
                decoding.seed,
                [example.index for example in examples],
                temperature=decoding.temperature,
                top_k=decoding.top_k,
                top_p=decoding.top_p,
            )
            return choose_tokens(stepper, constraints, sampler, decoding.width)
        if decoding.width == 1:
            return choose_tokens(stepper, constraints, likeliest)
        return beam_search(
            stepper,
            constraints,
            decoding.width,
            decoding.length_penalty,
            decoding.candidates,
            stops_early=decoding.stopping == "early",
        )

    def _text(self, example: Example, ids: list[int]) -> str:
        tokenizer = self.vocabulary["target"]
        if not (self.decoding.replace_unk and tokenizer.unk_id in ids):
            return super()._text(example, ids)
        pair = replace(example, ids={**example.ids, "target": np.array(ids)})
        batch = self.batch_of([pair])
        words = example.spelling[: len(example.sources[0])]
        places = [place for place, word in enumerate(words) if word]
        attention = self.model.source_attention(batch.source, batch.target)
        if attention is None:
            raise UserError("decode.replace_unk needs a single LSTM, not an ensemble.")
        attended = attention.cpu()[0, :-1, places].argmax(1)
        return tokenizer.join([
            words[places[place]] if id == tokenizer.unk_id else tokenizer.pieces[id]
            for id, place in zip(ids, attended.tolist(), strict=True)
        ])  # fmt: skip
