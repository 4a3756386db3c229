"""Write texts with a model, and score given ones."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from seqtrain.data.example import Example, holds_tokens
from seqtrain.errors import UserError
from seqtrain.generation.batches import Batch, Batcher
from seqtrain.generation.windows import in_windows
from seqtrain.nn.loss import label_scores
from seqtrain.nn.transfer import to_device
from seqtrain.search.beam import beam_search
from seqtrain.search.consensus import by_consensus
from seqtrain.search.constraints import BeamHypothesis, Constraints
from seqtrain.search.ctc import WithCTC
from seqtrain.search.sampling import Sampler, choose_tokens, likeliest
from seqtrain.text.config import Decoding
from seqtrain.text.output import Output
from seqtrain.text.steps import TextSteps


class Generator:
    """It works on one batch at a time, on the model's device."""

    def __init__(self, batcher: Batcher, decoding: Decoding) -> None:
        self.batcher = batcher
        self.model = batcher.model
        self.vocabulary = batcher.vocabulary
        self.decoding = decoding

    @cached_property
    def steps(self) -> TextSteps:
        return TextSteps(self, self.vocabulary, self.decoding)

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

    def candidates(self, examples: Sequence[Example]) -> list[list[Output]]:
        """Return up to `n_best` outputs for each example, through any steps on text."""
        windows = list(map(self.model.windows, examples))
        if any(len(own) > 1 for own in windows):
            return in_windows(self.search, windows)
        if not self.decoding.steps or any(example.text is None for example in examples):
            return self.search(examples)
        return self.steps.candidates(examples)

    def without_steps(self, examples: Sequence[Example]) -> list[str | None]:
        """Return the best text of a plain search, for those that the steps alter."""
        is_altered = [bool(e.text and self.steps.alters(e.text)) for e in examples]
        found = iter(self.search(list(compress(examples, is_altered))))
        return [next(found)[0].text if altered else None for altered in is_altered]

    def log_probs(self, pairs: Sequence[Example]) -> list[float]:
        return [scores[:, 0].sum().item() for scores in self.token_scores(pairs)]

    def search(
        self, examples: Sequence[Example], faults: Sequence[Callable[[str], int]] = ()
    ) -> list[list[Output]]:
        """A blank source gives a blank output. Outputs with fewer of its `faults` come first."""
        outputs = [[Output("")] for _ in examples]
        asked = [place for place, example in enumerate(examples) if not self._is_blank(example)]
        found = self._search([examples[place] for place in asked]) if asked else []
        for place, hypotheses in zip(asked, found, strict=True):
            if faults:
                count = faults[place]
                decode = self.vocabulary["target"].decode
                hypotheses.sort(key=lambda hypothesis: count(decode(hypothesis.ids)))
            outputs[place] = self._select(examples[place], hypotheses)
        return outputs

    def _is_blank(self, example: Example) -> bool:
        invisible = self.vocabulary["source"].invisible_ids
        return all(
            np.isin(values, invisible, kind="table").all()
            if holds_tokens(values)
            else not len(values)
            for values in example.sources
        )

    def _search(self, examples: Sequence[Example]) -> list[list[BeamHypothesis]]:
        decoding = self.decoding
        tokenizer = self.vocabulary["target"]
        prefix = tokenizer.encode(decoding.prefix) if decoding.prefix else []
        prefixes = [list(example.ids.get("prefix", prefix)) for example in examples]
        constraints = Constraints(
            tokenizer.bos_id,
            tokenizer.eos_id,
            [decoding.cap(sum(map(len, example.sources))) for example in examples],
            self.device,
            banned_ids=tokenizer.control_ids,
            invisible_ids=None if decoding.allow_blank else tokenizer.invisible_ids,
            prefixes=prefixes,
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

    def _select(self, example: Example, found: list[BeamHypothesis]) -> list[Output]:
        decoding = self.decoding
        outputs: dict[object, Output] = {}
        for number, hypothesis in enumerate(found):
            text = self._text(example, hypothesis.ids)
            # Two beams can spell one text in different pieces. Equal samples both count.
            value = hypothesis.score(decoding.length_penalty) if hypothesis.is_finite else math.nan
            output = Output(
                text, hypothesis.capped, value, hypothesis.log_prob, len(hypothesis.ids) + 1
            )
            outputs.setdefault(number if decoding.sample else text, output)
            if len(outputs) == decoding.candidates:
                break
        chosen = list(outputs.values())
        if decoding.mbr:
            chosen = [chosen[number] for number in by_consensus([o.text for o in chosen])]
        return chosen[: decoding.n_best]

    def _text(self, example: Example, ids: list[int]) -> str:
        tokenizer = self.vocabulary["target"]
        if self.decoding.copy_unknown and tokenizer.unk_id in ids:
            unk_id = self.vocabulary["source"].unk_id
            read = zip(example.spelling, example.sources[0].tolist(), strict=False)
            unknown = (symbol for symbol, id in read if id == unk_id)
            symbols = (
                next(unknown, "") if i == tokenizer.unk_id else tokenizer.pieces[i] for i in ids
            )
            return tokenizer.join(list(filter(None, symbols)))
        if not (self.decoding.replace_unk and tokenizer.unk_id in ids):
            return tokenizer.decode(ids)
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
