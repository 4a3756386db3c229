"""The `augment.*` keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from seqtrain.components import factory_of, require_target
from seqtrain.data.selection import Selection
from seqtrain.data.transforms.features import ShuffleFeatures
from seqtrain.data.transforms.lexicon import lexicon_of
from seqtrain.data.transforms.markers import HINT_MARKERS, PLACEHOLDERS
from seqtrain.data.transforms.transform import Transform
from seqtrain.keys import Section, rules

_BUILT_IN = {
    "join": "noise.Join",
    "punctuation": "noise.DropFinalStop",
    "lower": "noise.Lower",
    "title": "noise.Title",
    "upper": "noise.Upper",
    "typos": "noise.Typos",
    "copy": "copying.Placeholders",
    "hints": "copying.Hints",
    "stems": "stems.NewStem",
}


@dataclass(kw_only=True)
class AugmentConfig(Section):
    join: float = rules(least=0, most=1)
    punctuation: float = rules(least=0, most=1)
    lower: float = rules(least=0, most=1)
    title: float = rules(least=0, most=1)
    upper: float = rules(least=0, most=1)
    typos: float = rules(least=0, most=1)
    copy: float = rules(least=0, most=1)
    hints: float = rules(least=0, most=1)
    stems: float = rules(least=0, most=1)
    shuffle: float = rules(least=0, most=1)
    transforms: dict[str, dict[str, Any]]

    @property
    def rates(self) -> dict[str, float]:
        """The transforms of source and target that are on, in the order in which they apply."""
        return {name: getattr(self, name) for name in _BUILT_IN if getattr(self, name)}

    @property
    def markers(self) -> str:
        """The characters that the vocabulary needs for these transforms."""
        return (PLACEHOLDERS if self.copy else "") + (HINT_MARKERS if self.hints else "")

    def check(self) -> None:
        for name, keys in self.transforms.items():
            require_target(keys, f"augment.transforms.{name}")

    def build(self, corpus: Selection, features: Sequence[str]) -> list[Transform]:
        """The user's own come first, so that they see the texts as they were read."""
        described = dict(self.transforms)
        lexicon = lexicon_of(corpus) if self.markers else {}
        for name, rate in self.rates.items():
            target = f"seqtrain.data.transforms.{_BUILT_IN[name]}"
            described[target] = {"_target_": target, "rate": rate, "lexicon": lexicon}
        built = [factory_of(keys, f"augment.transforms.{n}")() for n, keys in described.items()]
        if self.shuffle:
            built.append(ShuffleFeatures(self.shuffle, features))
        return built
