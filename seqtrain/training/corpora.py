"""Turn texts and a vocabulary into the corpora and the plan of a run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from seqtrain.config.schema import Config
from seqtrain.data.corpus import Corpus, Part, Policy, part_of
from seqtrain.data.fields.field_type import Variation
from seqtrain.data.plan import Plan, mixture
from seqtrain.data.selection import Selection
from seqtrain.errors import InputTooLong, UserError
from seqtrain.text.sentences import sentence_starts
from seqtrain.training.limits import input_limits, training_limits
from seqtrain.training.sources import Sources
from seqtrain.vocab.vocabulary import Vocabulary


@dataclass(frozen=True)
class Data:
    vocabulary: Vocabulary
    train: Corpus
    valid: dict[str | None, Corpus]  # None names the main set
    test: Corpus | None
    plan: Plan

    @property
    def evaluation_parts(self) -> list[Part]:
        corpora = [*self.valid.values(), *([self.test] if self.test else [])]
        return [part for corpus in corpora for part in corpus.parts]


def training_corpus(config: Config, train: Sequence[Selection], vocabulary: Vocabulary) -> Corpus:
    limits = training_limits(config, vocabulary)
    has_audio = any(field.is_path for field in config.field_types.values())
    variation = Variation(config.vocab.sampling_exponent, config.data.speeds if has_audio else ())
    drop_long = config.data.too_long == "drop"
    policy = Policy(limits, drop_long=drop_long, drop_unusable=True, variation=variation)
    parts = []
    for chosen in train:
        transforms = config.augment.build(chosen, config.data.features)
        parts.append(part_of(chosen, vocabulary, replace(policy, transforms=transforms)))
    for part in parts:
        if not len(part.rows):
            causes = ", ".join(f"{why} {len(r):,}" for why, r in part.dropped.items() if len(r))
            keys = ", ".join(f"data.max_length.{field}={limits[field]}" for field in part.columns)
            raise UserError(
                f"{part.texts.files.paths[0]}: every example is dropped ({causes}). Check the "
                f"files, or raise {keys}."
            )
    return Corpus(parts)


def evaluation_corpus(
    config: Config, selections: Sequence[Selection], vocabulary: Vocabulary
) -> Corpus:
    """Only inputs have to fit. A reference is cut for the loss alone, and so is a paragraph."""
    decode = config.decode
    refuses = decode.too_long == "refuse"
    policy = Policy(
        input_limits(config, vocabulary),
        drop_long=refuses and all(selection.is_held_out for selection in selections),
        spell=decode.needs_spelling,
        keep_text=bool(decode.steps),
    )
    parts = [part_of(selection, vocabulary, policy) for selection in selections]
    for part in parts:
        if refuses and (rows := long_inputs(part, config)):
            row, limit = next(iter(rows.items()))
            raise InputTooLong(part.texts.origin(row), row, limit)
    return Corpus(parts)


def long_inputs(part: Part, config: Config) -> dict[int, int]:
    """The rows that a model would read only in part, each with the limit that it is over."""
    limits = part.policy.max_length
    return {
        int(row): limits[field]
        for field in part.fields.inputs
        for row in part.truncated.get(f"{field} too long", ())
        if not (
            config.decode.split_sentences
            and _sentences_fit(
                part.read(row)[field], limits[field], part.vocabulary, config.data.source_language
            )
        )
    }


def _sentences_fit(text: str, limit: int, vocabulary: Vocabulary, language: str | None) -> bool:
    starts = sentence_starts(text, language, vocabulary.conventions.abbreviations)
    sentences = (text[start:end].strip() for start, end in pairwise([0, *starts, len(text)]))
    return all(len(vocabulary["source"].encode(sentence)) <= limit for sentence in sentences)


def plan_of(config: Config, train: Corpus, tokens: int) -> Plan:
    weights = [corpus.weight for corpus in config.data.corpora.values() if corpus.weight]
    shares = mixture([len(part.sizes) for part in train.parts], weights, config.data.temperature)
    sentences = config.batch.sentences
    return Plan(train.sizes, config.seed, tokens=tokens, sentences=sentences, shares=shares)


def open_data(config: Config, sources: Sources, train: Corpus, plan: Plan) -> Data:
    vocabulary = train.parts[0].vocabulary
    valid = {n: evaluation_corpus(config, parts, vocabulary) for n, parts in sources.valid.items()}
    test = evaluation_corpus(config, sources.test, vocabulary) if sources.test else None
    return Data(vocabulary, train, valid, test, plan)
