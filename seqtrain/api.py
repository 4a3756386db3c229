"""Train and load models from Python."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqtrain.config.checks import with_values
from seqtrain.data.in_memory import table_of
from seqtrain.errors import UserError
from seqtrain.progress import console, is_watched, quietly_but_for_warnings
from seqtrain.store.files import Folder

if TYPE_CHECKING:
    from seqtrain.inference.model import Model


@dataclass(frozen=True)
class Run:
    """A run, as `train` returns it. `seqtrain.load` takes it as it is.

    Attributes:
        dir: Its folder, with the log, the checkpoints and the best model.
    """

    dir: Path

    def __fspath__(self) -> str:
        return str(self.dir)

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The rows of metrics.jsonl."""
        with (self.dir / "metrics.jsonl").open(encoding="utf-8") as rows:
            return [json.loads(row) for row in rows]


def train(
    recipe: Folder,
    overrides: Sequence[str] | Mapping[str, Any] = (),
    *,
    train: Any = None,
    valid: Any = None,
    test: Any = None,
    verbose: bool = False,
) -> Run:
    """Do what `seqtrain +recipe=RECIPE key=value ...` does, including resuming.

    Args:
        recipe: The name of a recipe, or the path of its file.
        overrides: Arguments such as `"train.max_updates=100"`, or a dict of keys and values.
        train: The training data, in place of `data.train`: a list of pairs or of dicts, a dict of
            columns, a DataFrame, a `datasets.Dataset`, or the path of a table.
        valid: The same for validation.
        test: The same for the test.
        verbose: Whether to show the whole log on stderr. If not, its warnings become Python's,
            and a terminal or a notebook shows one progress bar.

    Raises:
        UserError: The input or the config is wrong.
        RunError: The run cannot go on for another known reason.
    """
    from seqtrain.config.compose import compose
    from seqtrain.config.overrides import as_arguments
    from seqtrain.training.code import require_reloaded
    from seqtrain.training.stages import start

    if isinstance(overrides, Mapping):
        overrides = as_arguments(overrides)
    arguments = [overrides] if isinstance(overrides, str) else list(overrides)
    for split, data in {"train": train, "valid": valid, "test": test}.items():
        if data is not None:
            named = [f"data.{split}.{name}" for name in ("path", "source", "target")]
            if both := [a for a in arguments if a.partition("=")[0].lstrip("+") in named]:
                raise UserError(f"{both[0]} and {split}= both give that data. Leave one out.")
            files = {"source": None, "target": None, "path": table_of(data, split)}
            arguments = [*as_arguments({"data": {split: files}}), *arguments]
    with console() if verbose else quietly_but_for_warnings(with_bar=is_watched()):
        request = compose([f"+recipe={os.fspath(recipe)}", *arguments])
        require_reloaded(request.config)
        return Run(start(request).path)


def load(
    run: Folder | Sequence[Folder],
    *,
    device: str = "auto",
    devices: int = 1,
    precision: str = "auto",
    trust: bool = False,
) -> "Model":
    """Load a run, a model folder or a translator's export, or several runs as an ensemble.

    Args:
        run: A `Run`, the folder of a run, a model, a checkpoint or an export, or a list of them.
        device: `cpu`, `cuda`, or `auto` for a GPU if there is one.
        devices: How many devices share the work.
        precision: `float32`, `bfloat16`, `float16`, or `auto` for half precision on a GPU.
        trust: Whether to run the user's own code that a folder names. Without it, such a folder
            is refused.

    Raises:
        UserError: The folder holds no whole model, or is not trusted.
    """
    from seqtrain.inference.loading import load_folders, open_runner
    from seqtrain.inference.model import Model

    folders = [run] if isinstance(run, str | os.PathLike) else run
    if not folders:
        raise UserError("load needs at least one run or model folder.")
    loaded = load_folders(folders, trust)
    hardware = {
        "parallel.device": device,
        "parallel.devices": devices,
        "parallel.precision": precision,
    }
    return Model(open_runner(replace(loaded, config=with_values(loaded.config, hardware))))
