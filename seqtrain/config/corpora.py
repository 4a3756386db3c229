"""Turn texts and a vocabulary into the corpora and the plan of a run."""

from collections.abc import Sequence
from dataclasses import dataclass

from seqtrain.config.auto import DEFAULT_MAX_LENGTH
from seqtrain.config.schema import Config
from seqtrain.config.sources import Sources
from seqtrain.data.corpus import Corpus, Part, Policy
from seqtrain.data.plan import Plan, mixture
from seqtrain.data.selection import Selection
from seqtrain.errors import UserError
from seqtrain.vocab.subwords import Subwords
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
    limits = {field: config.data.max_length.get(field, DEFAULT_MAX_LENGTH) for field in vocabulary}
    policy = Policy(limits, drop_long=config.data.too_long == "drop", drop_blank=True)
    parts = [Part(selection, vocabulary, policy) for selection in train]
    for part in parts:
        if not len(part.rows):
            raise UserError(
                f"{part.texts.files.paths[0]}: every example is blank or too long. Raise "
                f"data.max_length.source and .target (now {', '.join(map(str, limits.values()))})."
            )
    sampling = getattr(config.vocab, "sampling", None)
    if sampling and any(
        isinstance(t, Subwords) and t.algorithm != "unigram" for t in vocabulary.values()
    ):
        raise UserError("vocab.sampling needs a unigram vocabulary, and this one is BPE.")
    return Corpus(parts, sampling if getattr(config.model, "dropout", None) != 0 else None)


def evaluation_corpus(
    config: Config, selections: Sequence[Selection], vocabulary: Vocabulary
) -> Corpus:
    limit = int(config.decode.max_input_length)
    parts = [Part(s, vocabulary, Policy(dict.fromkeys(vocabulary, limit))) for s in selections]
    for part in parts if config.decode.too_long == "refuse" else ():
        for rows in part.truncated.values():
            if len(rows):
                raise too_long(part.texts.origin(rows[0]), limit)
    return Corpus(parts)


def too_long(place: str, limit: int) -> UserError:
    return UserError(
        f"{place}: longer than decode.max_input_length={limit} tokens. Raise that, or set "
        "decode.too_long=truncate."
    )


def open_data(
    config: Config, sources: Sources, vocabulary: Vocabulary, train: Corpus | None = None
) -> Data:
    train = train or training_corpus(config, sources.train, vocabulary)
    weights = [corpus.weight for corpus in config.data.corpora.values() if corpus.weight]
    shares = mixture([len(part.rows) for part in train.parts], weights, config.data.temperature)
    batch = config.batch
    return Data(
        vocabulary,
        train,
        {
            name: evaluation_corpus(config, parts, vocabulary)
            for name, parts in sources.valid.items()
        },
        evaluation_corpus(config, sources.test, vocabulary) if sources.test else None,
        Plan(
            train.sizes,
            config.seed,
            tokens=int(batch.tokens),
            sentences=batch.sentences,
            shares=shares,
        ),
    )
