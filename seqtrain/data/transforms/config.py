"""The `augment.*` keys."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from seqtrain.data.selection import Selection
from seqtrain.data.transforms import copying, noise, stems
from seqtrain.data.transforms.lexicon import lexicon_of
from seqtrain.data.transforms.markers import HINT_MARKERS, PLACEHOLDERS
from seqtrain.data.transforms.transform import AtRate, Transform
from seqtrain.errors import UserError
from seqtrain.imports import import_object
from seqtrain.keys import Section, key

if TYPE_CHECKING:
    from seqtrain.config.schema import Config


def _rate(what: str) -> Any:
    return key(0.0, f"The share of examples {what}.", least=0, most=1)


@dataclass
class AugmentConfig(Section):
    join: float = _rate("that get another example appended")
    punctuation: float = _rate("that lose their final stop")
    lower: float = _rate("with the source in lower case")
    title: float = _rate("with the source in title case")
    upper: float = _rate("with both sides in capitals")
    typos: float = _rate("with typing mistakes in the source")
    copy: float = _rate("with placeholders to copy, for `decode.protect`")
    hints: float = _rate("with terms to use, for `decode.glossary`")
    stems: float = _rate("with a made-up start of the stem that both sides share")
    transforms: dict[str, dict[str, Any]] = key(
        dict, "Your own transforms by name, in order: each one's `_target_` and its arguments."
    )

    @property
    def rates(self) -> dict[str, float]:
        """The built-in transforms that are switched on, in the order in which they apply."""
        return {k: rate for k, rate in self.arguments().items() if k != "transforms" and rate}

    @property
    def markers(self) -> str:
        """The characters that the vocabulary needs for these transforms."""
        return (PLACEHOLDERS if self.copy else "") + (HINT_MARKERS if self.hints else "")

    def check(self, config: "Config") -> None:
        fields = config.fields("train")
        plain = {
            name: kind for name, kind in fields.inputs.items() if name not in config.data.features
        }
        beside_features = replace(fields, inputs=plain) if list(self.rates) == ["stems"] else fields
        if self.rates and not beside_features.is_text_pair:
            raise UserError(
                f"augment.{next(iter(self.rates))} needs examples of one source text and one "
                "target text. Choose augment=none."
            )
        for name, keys in self.transforms.items():
            if not isinstance(keys.get("_target_"), str):
                raise UserError(f"augment.transforms.{name}._target_ is missing. Name its class.")
        if self.transforms and config.data.block_size:
            raise UserError("augment.transforms does not go with data.block_size. Remove it.")

    def imports(self) -> Iterator[str]:
        return (str(keys.get("_target_")) for keys in self.transforms.values())

    def build(self, corpus: Selection) -> list[Transform]:
        """The user's own come first, so that they see the texts as they were read."""
        lexicon = lexicon_of(corpus) if self.markers else {}
        changes: dict[str, Any] = {
            "join": noise.join,
            "punctuation": noise.drop_final_stop,
            "lower": noise.lower,
            "title": noise.title,
            "upper": noise.upper,
            "typos": noise.typos,
            "copy": partial(copying.placeholders, lexicon),
            "hints": partial(copying.hints, lexicon),
            "stems": stems.new_stem,
        }
        return [*self._own(), *(AtRate(rate, changes[k]) for k, rate in self.rates.items())]

    def _own(self) -> list[Transform]:
        transforms = []
        for name, keys in self.transforms.items():
            arguments, place = dict(keys), f"augment.transforms.{name}"
            factory = import_object(arguments.pop("_target_"), f"{place}._target_")
            try:
                transforms.append(factory(**arguments))
            except TypeError as error:
                raise UserError(f"{place}: the keys do not fit its class: {error}.") from None
        return transforms
