"""Turn the `data.*` keys into the texts of each split."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from seqtrain.config.schema import Config
from seqtrain.data.config import DataConfig, Split, says_synthetic
from seqtrain.data.datasets import prepare_dataset
from seqtrain.data.fields.field_type import FieldSet
from seqtrain.data.files import Files, UnclearColumns, expand
from seqtrain.data.formats.detection import tables_at
from seqtrain.data.languages import agree
from seqtrain.data.reader import with_references
from seqtrain.data.selection import Selection, hold_out
from seqtrain.data.texts import Texts
from seqtrain.errors import UserError

_HELD_OUT_SHARE = 0.05
_MOST_HELD_OUT = 1000


@dataclass(frozen=True)
class Sources:
    train: list[Selection]
    valid: dict[str | None, list[Selection]]  # None names the main set
    test: list[Selection]
    fingerprints: dict[str, str]
    former_fingerprints: dict[str, str] = field(default_factory=dict)  # of the same, in format 1
    held_out: bool = False
    teachers_outputs: tuple[Path, ...] = ()  # the tables that `train` is read from, if any

    @property
    def selections(self) -> list[Selection]:
        return [*self.train, *(part for parts in self.valid.values() for part in parts), *self.test]

    @property
    def tags(self) -> list[str]:
        return sorted({selection.tag for selection in self.train if selection.tag})


def tables_of(paths: str | list[str], key: str, field_set: FieldSet) -> Files:
    first = field_set.types[field_set.names[0]]
    files = Files(
        field_set.names, starts_with_audio=first.is_path, holds_chats=first.holds_messages
    )
    return tables_at(files, paths, key)


def files_of(split: Split, prefix: str, field_set: FieldSet) -> Files:
    """`prefix` goes before the name of a key in messages."""
    fields = field_set.names
    if split.path is not None:
        return replace(tables_of(split.path, f"{prefix}path", field_set), limit=split.limit)
    # `.source` stands for the first input and `.target` for the label, whatever their names.
    names = [f"files.{name}" for name in fields]
    if field_set.inputs and fields[0] not in split.files:
        names[0] = "source"
    if fields[-1] == "target" or (field_set.labels and split.target):
        names[-1] = "target"
    given = {"source": split.source, "target": split.target}
    given |= {f"files.{name}": paths for name, paths in split.files.items()}
    wanted = " and ".join(f"{prefix}{name}" for name in names)
    sides = []
    for name in names:
        if (paths := given.pop(name, None)) is None:
            raise UserError(
                f"{prefix}{name} is missing. Give line-aligned files as {wanted}, or one table as "
                f"{prefix}path."
            )
        sides.append(expand(paths, f"{prefix}{name}"))
    if unused := [name for name, paths in given.items() if paths]:
        raise UserError(
            f"{prefix}{unused[0]} has no use here: this job reads {wanted}. Remove it. For a "
            f"further text, add its name to data.sources and give {prefix}files.NAME."
        )
    return Files(fields, aligned=tuple(sides), limit=split.limit)


def read_texts(files: Files, fields: FieldSet, data: DataConfig) -> Texts:
    texts = _in_the_runs_languages(files, data)
    for name, kind in fields.types.items():
        texts.fingerprint += kind.verify(texts, name)
    return texts


def _in_the_runs_languages(files: Files, data: DataConfig) -> Texts:
    """Where a table offers a choice and `data.columns.*` makes none, the languages decide."""
    format = data.format()
    if not (all(data.languages) and files.tables and not data.columns):
        return Texts(files, format, data.audio_dir)
    columns = dict(zip((files.fields[0], "target"), map(str, data.languages), strict=True))
    with suppress(UnclearColumns):
        texts = Texts(files, format, data.audio_dir)
        if all(agree(found, data.languages) for found in texts.languages):
            return texts
    try:
        return Texts(files, replace(format, columns=columns), data.audio_dir)
    except UserError:
        return Texts(files, format, data.audio_dir)  # whose error is about what the user has given


def source_tag(config: Config, given: str | None, key: str) -> str | None:
    """The tag for sources outside training. Where training always had one, so must they."""
    tags = set(config.data.training_tags)
    tag = given or config.decode.tag
    if tag or None in tags:
        return tag
    if len(tags) > 1:
        raise UserError(
            f"set {key} to one of the tags of training: {', '.join(sorted(map(str, tags)))}."
        )
    return tags.pop()


def _fields(config: Config, key: str) -> FieldSet:
    trains = key.startswith(("data.train", "data.corpora"))
    return config.fields("train" if trains else "evaluate")


def _with_dataset(config: Config) -> DataConfig:
    """Fill in the files of a public set."""
    data = config.data
    if not (data.dataset and config.uses_dataset):
        return data
    folder = prepare_dataset(data.dataset, data.language)
    for name in ("valid", "test") if data.has_own_training_files else ("train", "valid", "test"):
        present = {path.suffix[1:]: str(path) for path in folder.glob(f"{name}.*")}
        if not present or getattr(data, name).given:
            continue
        fields = _fields(config, f"data.{name}").names
        if not set(fields) <= set(present):
            raise UserError(
                f"data.dataset={data.dataset} has the fields {', '.join(sorted(present))} for "
                f"data.{name}, but this job reads {', '.join(fields)}. Give files of your own."
            )
        files = {name: present[name] for name in fields}
        split = replace(getattr(data, name), target=files.pop("target", None), files=files)
        data = replace(data, **{name: split})
    return data


def read_sources(config: Config) -> Sources:
    """If there is no validation data, the training data gives up a share."""
    sources = read_given_sources(config)
    if sources.valid:
        return sources
    if not config.task.can_hold_out:
        fields = ", ".join(config.fields("evaluate").names)
        raise UserError(f"data.valid.path is missing. Give a table of {fields}.")
    data = config.data
    synthetic = {f"train/{name}" for name in data.corpora if data.is_synthetic(name)}
    synthetic |= {"train"} if says_synthetic(data.train.tag) else set()
    real = [selection for selection in sources.train if selection.name not in synthetic]
    if not real:
        raise UserError(
            "all training data is synthetic, so none can pick the best model. Give real "
            "examples as data.valid.*, or set data.corpora.NAME.synthetic=false for a real one."
        )
    kept, valid = _hold_out(real, data.valid.limit, config.seed)
    by_name = {selection.name: selection for selection in (*sources.train, *kept)}
    return replace(sources, train=list(by_name.values()), valid={None: valid}, held_out=True)


def read_given_sources(config: Config) -> Sources:
    data = _with_dataset(config)
    wanted = {
        k: s for k, s in data.splits.items() if s.given or (k == "data.train" and not data.corpora)
    }
    # All files have to exist before any is read, and the small ones are read first.
    files = {key: files_of(split, f"{key}.", _fields(config, key)) for key, split in wanted.items()}
    own = {key: data.of_split(split) for key, split in wanted.items()}
    for key in files:
        if key.startswith(("data.valid", "data.test")):
            files[key] = with_references(files[key], own[key].format())
        elif files[key].tables and "target 2" in own[key].format().columns:
            raise UserError(f"training takes one target. Name it with {key}.columns.target.")
    texts = {key: read_texts(files[key], _fields(config, key), own[key]) for key in reversed(files)}

    def select(key: str, name: str) -> Selection:
        tag = wanted[key].tag
        tag = tag if name.startswith("train") else source_tag(config, tag, f"{key}.tag")
        return Selection.whole(name, texts[key], _fields(config, key), tag)

    train = [select(f"data.corpora.{name}", f"train/{name}") for name in data.corpora]
    train = train or [select("data.train", "train")]
    for selection in train:
        selection.refuse_blank_field()
    valid: dict[str | None, list[Selection]] = {}
    if data.valid.given:
        valid[None] = [select("data.valid", "valid")]
    valid |= {
        name: [select(f"data.valid_sets.{name}", f"valid/{name}")] for name in data.valid_sets
    }
    test = [select("data.test", "test")] if data.test.given else []
    return Sources(train, valid, test, {key: texts[key].fingerprint for key in files})


def _hold_out(
    train: list[Selection], limit: int | None, seed: int
) -> tuple[list[Selection], list[Selection]]:
    kept = []
    held = []
    for selection in train:
        most = min(limit or _MOST_HELD_OUT, _MOST_HELD_OUT) // len(train)
        rest, part = hold_out(
            selection, max(1, min(most, round(_HELD_OUT_SHARE * len(selection.texts)))), seed
        )
        kept.append(rest)
        held.append(replace(part, name=selection.name.replace("train", "valid", 1)))
    return kept, held
