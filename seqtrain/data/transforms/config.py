"""The `augment.*` keys."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from seqtrain.data.transforms.transform import Transform
from seqtrain.errors import UserError
from seqtrain.imports import import_object
from seqtrain.keys import Section, key

if TYPE_CHECKING:
    from seqtrain.config.schema import Config


@dataclass
class AugmentConfig(Section):
    transforms: dict[str, dict[str, Any]] = key(
        dict, "Your own transforms by name, in order: each one's `_target_` and its arguments."
    )

    def check(self, config: "Config") -> None:
        for name, keys in self.transforms.items():
            if not isinstance(keys.get("_target_"), str):
                raise UserError(f"augment.transforms.{name}._target_ is missing. Name its class.")
        if self.transforms and config.data.block_size:
            raise UserError("augment.transforms does not go with data.block_size. Remove it.")

    def imports(self) -> Iterator[str]:
        return (str(keys.get("_target_")) for keys in self.transforms.values())

    def build(self) -> list[Transform]:
        transforms = []
        for name, keys in self.transforms.items():
            arguments, place = dict(keys), f"augment.transforms.{name}"
            factory = import_object(arguments.pop("_target_"), f"{place}._target_")
            try:
                transforms.append(factory(**arguments))
            except TypeError as error:
                raise UserError(f"{place}: the keys do not fit its class: {error}.") from None
        return transforms
