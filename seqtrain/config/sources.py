"""Turn the `data.*` keys into the texts of each split."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from seqtrain.config.checks import ignores_dataset, splits
from seqtrain.config.fields import embeds, evaluation_fields, training_fields
from seqtrain.config.schema import Config, DataConfig, Split
from seqtrain.data.datasets import prepare_dataset
from seqtrain.data.fields import AUDIO
from seqtrain.data.files import Files, Format, expand
from seqtrain.data.kaldi import kaldi_files
from seqtrain.data.recordings import audio_fingerprint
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
    table = delimiter, data.header, data.quoting
    return Format(data.columns, data.encoding, data.normalize, *table, tuple(data.lists))


def files_of(split: Split, key: str, fields: tuple[str, ...] = ("source", "target")) -> Files:
    if isinstance(split.path, str) and AUDIO in fields and Path(split.path).is_dir():
        return kaldi_files(Path(split.path), fields, f"{key}.path", split.limit)
    if split.path is not None:
        return Files(fields, tables=expand(split.path, f"{key}.path"), limit=split.limit)
    # `.source` stands for the first field, whatever its name.
    names = [f"files.{field}" for field in fields]
    names[0] = "source" if fields[0] not in split.files else names[0]
    names[-1] = "target" if fields[-1] == "target" else names[-1]
    given = {"source": split.source, "target": split.target}
    given |= {f"files.{field}": paths for field, paths in split.files.items()}
    wanted = " and ".join(f"{key}.{name}" for name in names)
    sides = []
    for name in names:
        if (paths := given.pop(name, None)) is None:
            raise UserError(
                f"{key}.{name} is missing. Give line-aligned files as {wanted}, or one table as "
                f"{key}.path."
            )
        sides.append(expand(paths, f"{key}.{name}"))
    for name in filter(given.get, given):
        raise UserError(
            f"{key}.{name} has no use here: this job reads {wanted}. Remove it. For a further "
            f"text, add its name to data.sources and give {key}.files.NAME."
        )
    return Files(fields, aligned=tuple(sides), limit=split.limit)


def read_texts(files: Files, data: DataConfig) -> Texts:
    texts = Texts(files, format_of(data))
    if AUDIO in files.fields:
        texts.fingerprint += audio_fingerprint(texts)[:16]
    scores = texts.read("score", range(len(texts))) if "score" in files.fields else []
    for row, score in enumerate(scores):
        if not _is_number(score):
            raise UserError(f"{texts.origin(row)}: the score {score[:20]!r} is not a number.")
    return texts


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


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


def _fields(config: Config, key: str) -> tuple[str, ...]:
    trains = key.startswith(("data.train", "data.corpora"))
    return training_fields(config) if trains else evaluation_fields(config)


def _with_dataset(config: Config) -> DataConfig:
    """Fill in the files of a public set."""
    data = config.data
    own = data.train.given or bool(data.corpora)
    if not data.dataset or ignores_dataset(config):
        return data
    folder = prepare_dataset(data.dataset, data.language)
    for name in ["train"] * (not own) + ["valid", "test"]:
        present = {path.suffix[1:]: str(path) for path in folder.glob(f"{name}.*")}
        if not present or getattr(data, name).given:
            continue
        fields = _fields(config, f"data.{name}")
        if not set(fields) <= set(present):
            raise UserError(
                f"data.dataset={data.dataset} has the fields {', '.join(sorted(present))} for "
                f"data.{name}, but this job reads {', '.join(fields)}. Give files of your own."
            )
        files = {field: present[field] for field in fields}
        split = replace(getattr(data, name), target=files.pop("target", None), files=files)
        data = replace(data, **{name: split})
    return data


def read_sources(config: Config, hold: bool = True) -> Sources:
    """With `hold`, training data gives up a share if there is no validation data."""
    data = _with_dataset(config)
    wanted = {
        k: s for k, s in splits(data).items() if s.given or (k == "data.train" and not data.corpora)
    }
    # All files have to exist before any is read, and the small ones are read first.
    files = {key: files_of(split, key, _fields(config, key)) for key, split in wanted.items()}
    texts = {key: read_texts(files[key], data) for key in reversed(files)}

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
    if held_out and embeds(config):
        raise UserError("data.valid.path is missing. Give pairs of sentences with their scores.")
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
