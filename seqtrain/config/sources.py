"""Turn the `data.*` keys into the texts of each split."""

from dataclasses import dataclass, replace

from seqtrain.config.checks import FIELDS, splits
from seqtrain.config.schema import Config, DataConfig, Split
from seqtrain.data.datasets import prepare_dataset
from seqtrain.data.files import Files, Format, expand
from seqtrain.data.selection import Selection, hold_out
from seqtrain.data.texts import Texts
from seqtrain.errors import UserError

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.05, 1000


@dataclass(frozen=True)
class Sources:
    train: list[Selection]
    valid: dict[str | None, list[Selection]]  # None names the main set
    test: list[Selection]
    held_out: bool
    fingerprints: dict[str, str]

    @property
    def tags(self) -> list[str]:
        return sorted({selection.tag for selection in self.train if selection.tag})


def format_of(data: DataConfig) -> Format:
    delimiter = "\t" if data.delimiter in ("tab", "\\t") else data.delimiter
    return Format(data.columns, data.encoding, data.normalize, delimiter, data.header, data.quoting)


def files_of(split: Split, key: str) -> Files:
    if split.path is not None:
        return Files(FIELDS, tables=expand(split.path, f"{key}.path"), limit=split.limit)
    sides = []
    for field in FIELDS:
        if getattr(split, field) is None:
            raise UserError(
                f"{key}.{field} is missing. Give line-aligned files as {key}.source and "
                f"{key}.target, or one table as {key}.path."
            )
        sides.append(expand(getattr(split, field), f"{key}.{field}"))
    return Files(FIELDS, aligned=tuple(sides), limit=split.limit)


def source_tag(config: Config, given: str | None, key: str) -> str | None:
    """The tag for sources outside training. Where training always had one, so must they."""
    corpora = config.data.corpora.values() or [config.data.train]
    tags = {corpus.tag for corpus in corpora}
    tag = given or config.decode.tag
    if tag or None in tags:
        return tag
    if len(tags) > 1:
        raise UserError(
            f"set {key} to one of the tags of training: {', '.join(sorted(map(str, tags)))}."
        )
    return tags.pop()


def _with_dataset(data: DataConfig) -> DataConfig:
    """Fill in the files of a public data set, unless the user has given training files."""
    if not data.dataset or data.train.given or data.corpora:
        return data
    folder = prepare_dataset(data.dataset, data.language)
    for name in ("train", "valid", "test"):
        source, target = (folder / f"{name}.{field}" for field in FIELDS)
        if source.exists() and not getattr(data, name).given:
            split = replace(getattr(data, name), source=str(source), target=str(target))
            data = replace(data, **{name: split})
    return data


def read_sources(config: Config, hold: bool = True) -> Sources:
    """With `hold`, training data gives up a share if there is no validation data."""
    data = _with_dataset(config.data)
    wanted = {
        k: s for k, s in splits(data).items() if s.given or (k == "data.train" and not data.corpora)
    }
    files = {
        key: files_of(split, key) for key, split in wanted.items()
    }  # all exist, before any is read
    texts = {key: Texts(files[key], format_of(data)) for key in reversed(files)}  # small ones first

    def select(key: str, name: str) -> Selection:
        tag = wanted[key].tag
        tag = tag if name.startswith("train") else source_tag(config, tag, f"{key}.tag")
        return Selection.whole(name, texts[key], tag)

    train = [select(f"data.corpora.{name}", f"train/{name}") for name in data.corpora]
    train = train or [select("data.train", "train")]
    valid: dict[str | None, list[Selection]] = {}
    if data.valid.given:
        valid[None] = [select("data.valid", "valid")]
    valid |= {
        name: [select(f"data.valid_sets.{name}", f"valid/{name}")] for name in data.valid_sets
    }
    held_out = hold and not valid
    if held_out:
        train, valid[None] = _hold_out(train, data.valid.limit, config.seed)
    test = [select("data.test", "test")] if data.test.given else []
    return Sources(train, valid, test, held_out, {key: texts[key].fingerprint for key in files})


def _hold_out(
    train: list[Selection], limit: int | None, seed: int
) -> tuple[list[Selection], list[Selection]]:
    kept, held = [], []
    for selection in train:
        most = min(limit or _MOST_HELD_OUT, _MOST_HELD_OUT) // len(train)
        rest, part = hold_out(
            selection, max(1, min(most, round(_HELD_OUT_SHARE * len(selection.texts)))), seed
        )
        kept.append(rest)
        held.append(replace(part, name=selection.name.replace("train", "valid", 1)))
    return kept, held
