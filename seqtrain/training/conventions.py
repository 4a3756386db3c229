"""Give a run's vocabulary the conventions of its corpus."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from seqtrain.config.schema import Config
from seqtrain.data.languages import agree
from seqtrain.data.selection import Selection, sample_rows
from seqtrain.data.transforms.transform import Pair
from seqtrain.keys import Keys
from seqtrain.progress import Progress
from seqtrain.store.kinds import find_model
from seqtrain.text.learning import learn_conventions, learn_for_real_text
from seqtrain.training.languages import languages_of_model
from seqtrain.vocab.conventions import Conventions
from seqtrain.vocab.vocabulary import Vocabulary

_SAMPLE = 30_000  # pairs
_MOST_CHARACTERS = 3_000_000


def with_conventions(
    vocabulary: Vocabulary, config: Config, train: Sequence[Selection], languages: Keys
) -> Vocabulary:
    if not train[0].fields.is_text_pair:
        return Vocabulary(vocabulary)
    is_for_real_text = config.augment.copy or config.augment.lower
    learn = learn_for_real_text if is_for_real_text else learn_conventions
    with Progress("learning conventions"):
        learnt = learn([pair for selection in train for pair in _sample(selection, len(train))])
    if len({selection.tag for selection in train}) > 1:  # its targets may have several languages
        learnt = replace(learnt, dotless_sides=[], swaps_separators=None)
    if start := config.train.init_from:
        source, target = languages.values()
        if agree(languages_of_model(start, "train.init_from"), (source, target)):
            learnt = learnt.after(Conventions.load(find_model(Path(start), "train.init_from")))
    return Vocabulary(vocabulary, learnt)


def _sample(selection: Selection, corpora: int) -> Iterator[Pair]:
    texts = selection.texts
    source, target = selection.fields.names
    mean_length = max(1, int(texts.column(source).offsets[-1]) // max(1, len(texts)))
    wanted = min(_SAMPLE, _MOST_CHARACTERS // mean_length) // corpora
    rows = sample_rows(selection, max(1, wanted), seed=0).tolist()
    return zip(texts.read(source, rows), texts.read(target, rows), strict=True)
