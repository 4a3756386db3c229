"""Decide what a folder is. Every command asks here before it reads a model or writes anything."""

import enum
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from seqtrain.errors import UserError
from seqtrain.store.files import DamagedError, damaged, read_json
from seqtrain.store.layout import (
    BEST,
    CONFIDENCE,
    CONFIG,
    CONVENTIONS,
    ENTRIES,
    EXPORTED_WEIGHTS,
    GLOSSARY,
    METRICS,
    REPORT,
    SPECIAL_TOKENS,
    STATE,
    WEIGHTS,
)
from seqtrain.store.run_folder import RunFolder

_MODEL_FILES = (
    CONFIG,
    GLOSSARY,
    CONFIDENCE,
    CONVENTIONS,
    "vocab.json",
    "shared.*",
    "source.*",
    "target.*",
    ".*",
)  # but its weights


class Kind(enum.Enum):
    EMPTY = "empty"  # or with other files only, or with a start that never reached an update
    UNDER_WAY = "a run under way"
    FINISHED = "a finished run"
    WITHOUT_CHECKPOINTS = "a run without checkpoints"
    MODEL = "a model"
    EXPORT = "an export to CTranslate2"
    OTHER = "something else"
    DAMAGED = "a damaged run"


def kind_of(path: Path) -> Kind:
    """It only looks. Checksums are left to whoever loads a checkpoint."""
    run = RunFolder(path)
    if not path.is_dir():
        return Kind.OTHER if path.exists() or enclosing_run(path) else Kind.EMPTY
    if (path / WEIGHTS).exists():
        is_ours = (path / CONFIG).exists() or (path / "vocab.json").exists()
        return Kind.MODEL if is_ours and not (path / "config.json").exists() else Kind.OTHER
    if (path / SPECIAL_TOKENS).exists() or (path / EXPORTED_WEIGHTS).exists():
        return Kind.EXPORT
    if not _has_config(path):
        if run.checkpoints() or (path / REPORT).exists():
            return Kind.DAMAGED
        in_the_way = any((path / name).exists() for name in ENTRIES) or enclosing_run(path)
        return Kind.OTHER if in_the_way else Kind.EMPTY
    if checkpoints := run.checkpoints():
        return Kind.FINISHED if _has_ended(checkpoints[max(checkpoints)]) else Kind.UNDER_WAY
    if (path / "vocab.json").exists():  # a model that has lost its weights
        return Kind.MODEL
    logged = run / METRICS
    rows = logged.read_bytes() if logged.is_file() else b""
    if b'"split": "valid"' in rows or _holds_more_than_a_start(path / "model"):
        return Kind.WITHOUT_CHECKPOINTS  # a run saves before it validates, so they were there
    return Kind.UNDER_WAY if rows else Kind.EMPTY


def _has_config(path: Path) -> bool:
    with suppress(OSError, ValueError, RecursionError, yaml.YAMLError):
        content = yaml.safe_load((path / CONFIG).read_text("utf-8"))
        return isinstance(content, dict) and {"format", "fingerprints"} <= content.keys()
    return False


def _has_ended(checkpoint: Path) -> bool:
    with suppress(DamagedError, KeyError, TypeError):
        return read_json(checkpoint / STATE)["state"]["finished_under"] is not None
    return False


def _holds_more_than_a_start(model: Path) -> bool:
    return any(not any(map(path.match, _MODEL_FILES)) for path in model.glob("*"))


def enclosing_run(path: Path, parts: Sequence[str] = ENTRIES) -> Path | None:
    """The run that `path` is one of these parts of, or lies inside one of."""
    path = path.resolve()
    for inner in (path, *path.parents):
        if inner.name in parts and (inner.parent / REPORT).is_file():
            return inner.parent
    return None


def require_trainable(path: Path) -> Kind:
    """Refuse a `run.dir` where training would destroy something, or could not go on."""
    _require_utf8(path, "run.dir: ")
    kind = kind_of(path)
    if kind is Kind.MODEL:
        raise UserError(
            f"run.dir: {path} is a model, not a run. Choose another run.dir, with "
            f"train.init_from={path} to start from this model."
        )
    if kind is Kind.EXPORT:
        raise UserError(f"run.dir: {path} is {kind.value}. Choose another run.dir.")
    if kind is Kind.OTHER:
        raise UserError(f"run.dir: {path} {_describe_other(path)}. Choose another run.dir.")
    if kind is Kind.WITHOUT_CHECKPOINTS:
        raise UserError(
            f"run.dir: {path} is a run whose checkpoints are gone, so it cannot go on. Choose "
            f"{RunFolder(path).elsewhere}."
        )
    if kind is Kind.DAMAGED:
        raise DamagedError(
            f"run.dir: {path / CONFIG} is missing or damaged. Restore it from model/{CONFIG}. Or "
            f"choose {RunFolder(path).elsewhere}."
        )
    return kind


def _describe_other(path: Path) -> str:
    if run := enclosing_run(path):
        return f"is part of the run {run}"
    if not path.is_dir():
        return "is a file"
    present = next(name for name in (WEIGHTS, *ENTRIES) if (path / name).exists())
    return f"already has a {present} that is not a run's"


def find_run(path: Path) -> RunFolder:
    """The run that a command names, by its folder or by its model folder."""
    if path.name == "model" and enclosing_run(path):
        path = path.parent
    kind = kind_of(path)
    if kind is Kind.MODEL:
        raise UserError(f"{path} is a model, not a run. Start a run with train.init_from={path}.")
    if kind in (Kind.OTHER, Kind.EXPORT) or (kind is Kind.EMPTY and not _has_config(path)):
        raise UserError(f"{path} is not a run folder. Give the folder that run.dir named.")
    return RunFolder(path)


def find_model(path: Path, key: str = "") -> Path:
    """The model folder of a run, or `path` itself if it is one."""
    prefix = f"{key}: " if key else ""
    _require_utf8(path, prefix)
    for folder in (path / "model", path):
        if kind_of(folder) is Kind.MODEL:
            if not (folder / WEIGHTS).is_file():
                break
            return folder
    kind = kind_of(path)
    if kind is Kind.MODEL:
        raise damaged(path / WEIGHTS, "there is no such file")
    if kind is Kind.EXPORT:
        raise UserError(
            f"{prefix}{path} is {kind.value}, and this needs the run that it came from."
        )
    if kind in (Kind.UNDER_WAY, Kind.FINISHED):
        raise UserError(
            f"{prefix}{path / 'model' / WEIGHTS} is missing. A run writes it at its first "
            f"validation, and again if it has gone: {RunFolder(path).resume_command}"
        )
    if kind in (Kind.WITHOUT_CHECKPOINTS, Kind.DAMAGED):
        raise damaged(path / "model" / WEIGHTS, "there is no such file")
    if (first := RunFolder(path).first_stage).path != path:
        raise UserError(
            f"{prefix}{path} has not reached its last stage. Its plain model is {first.path}."
        )
    raise UserError(f"{prefix}{path} is not a run or model folder: it has no trained model.")


def _require_utf8(path: Path, prefix: str) -> None:
    try:
        str(path.absolute()).encode()
    except UnicodeEncodeError:
        raise UserError(
            f"{prefix}the name {path} is not UTF-8, which weight files need. Use another name."
        ) from None


def is_stored_file(path: Path) -> bool:
    """Whether a run or a model has written this file."""
    path = path.resolve()
    names = (*ENTRIES, *_MODEL_FILES, WEIGHTS, EXPORTED_WEIGHTS, BEST, "teacher-outputs-*")
    is_at_the_top = any(map(path.match, names)) and _has_config(path.parent)
    return is_at_the_top or bool(enclosing_run(path))
