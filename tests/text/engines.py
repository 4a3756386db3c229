"""The steps on text around a function that stands for a model."""

import numpy as np

from seqtrain.config.options import option_defaults
from seqtrain.data.example import Example
from seqtrain.text.config import Decoding
from seqtrain.text.glossary import Glossary
from seqtrain.text.learning import learn_for_real_text
from seqtrain.text.output import Output
from seqtrain.text.steps import TextSteps
from seqtrain.vocab.vocabulary import Vocabulary


class Characters:
    def __init__(self):
        self.tags = {}

    def encode(self, text):
        return list(map(ord, text))

    def unknown(self, text):
        return [char for char in text if char in "Ł\n"]


class Engine:
    def __init__(self, model):
        self.model = model
        self.scored_tokens = 0

    def search(self, examples, faults):
        return [[Output(self.model("".join(map(chr, e.sources[0]))))] for e in examples]

    def log_probs(self, pairs):
        self.scored_tokens += sum(pair.size for pair in pairs)
        return [0.0] * len(pairs)


def steps(engine=None, corpus=(), terms=None, **changes):
    keys = {key.partition(".")[2]: v for key, v in option_defaults("decode", "beam").items()}
    keys |= {"split_sentences": True, "protect": True, "fold_capitals": True} | changes
    conventions = learn_for_real_text(corpus)
    vocabulary = Vocabulary(dict.fromkeys(("source", "target"), Characters()), conventions)
    return TextSteps(engine, vocabulary, Decoding(**keys, terms=terms and Glossary(terms)))


def segments(text, **settings):
    return steps(**settings).segmenter(text)


def sources(text, **settings):
    """What the model gets to see."""
    return [segment.source for segment in segments(text, **settings) if segment.source]


def translated(text, model, **settings):
    engine = model if isinstance(model, Engine) else Engine(model)
    example = Example(0, {"source": np.array(list(map(ord, text)), np.int64)}, text=text)
    return steps(engine, **settings).candidates([example])[0][0].text
