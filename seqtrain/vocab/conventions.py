"""What a training corpus shows of how its texts are written. It is stored with the vocabulary."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from seqtrain.store.files import damaged, read_json, write_json
from seqtrain.store.layout import CONVENTIONS


@dataclass(frozen=True)
class Conventions:
    """The defaults stand for a corpus that has shown nothing.

    Attributes:
        abbreviations: Words of the sources whose full stop ends no sentence, without that stop.
        spellings: The usual spelling of each word of the sources, by the word in capitals.
        dotless_sides: Those of `source` and `target` whose alphabet has two kinds of i.
        copies: For some kinds of span, whether the targets repeat them.
        swaps_separators: Whether `1,000.5` becomes `1.000,5`, or the reverse, if it has such.
        accelerator_mark: What marks the underlined letter, if the texts are menus such as `_File`.
        scripts: Those of the sources, as Unicode names them.
    """

    abbreviations: list[str] = field(default_factory=list)
    spellings: dict[str, str] = field(default_factory=dict)
    dotless_sides: list[str] = field(default_factory=list)
    copies: dict[str, bool] = field(default_factory=dict)
    swaps_separators: bool | None = None
    accelerator_mark: str = ""
    scripts: list[str] = field(default_factory=list)

    def after(self, earlier: "Conventions") -> "Conventions":
        """A fine-tuned model keeps what its new corpus says nothing against."""
        swaps = self.swaps_separators
        return Conventions(
            abbreviations=sorted({*earlier.abbreviations, *self.abbreviations}),
            spellings=earlier.spellings | self.spellings,
            dotless_sides=sorted({*earlier.dotless_sides, *self.dotless_sides}),
            copies=earlier.copies | self.copies,
            swaps_separators=earlier.swaps_separators if swaps is None else swaps,
            accelerator_mark=self.accelerator_mark or earlier.accelerator_mark,
            scripts=sorted({*earlier.scripts, *self.scripts}),
        )

    def save(self, folder: Path) -> None:
        if self != Conventions():
            write_json(folder / CONVENTIONS, asdict(self))

    @classmethod
    def load(cls, folder: Path) -> "Conventions":
        try:
            return (
                cls(**read_json(folder / CONVENTIONS)) if (folder / CONVENTIONS).exists() else cls()
            )
        except TypeError as error:
            raise damaged(folder / CONVENTIONS, error) from None
