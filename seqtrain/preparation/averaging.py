"""Average the weights of a run's checkpoints into a model folder."""

import shutil
from pathlib import Path

from torch import Tensor

from seqtrain.config.stored import parse_config
from seqtrain.errors import UserError
from seqtrain.folders.kinds import find_run, require_empty
from seqtrain.folders.run import CONFIG, WEIGHTS, RunFolder, read_checkpoint
from seqtrain.nn.weights import load_tensors, save_tensors
from seqtrain.progress import Progress, count
from seqtrain.storage import staged
from seqtrain.vocab.vocabulary import Vocabulary


def average(run: Path, last: int | None, folder: Path) -> list[int]:
    """Return the updates that went into the average."""
    require_empty(folder)
    run = find_run(run).path
    checkpoints = RunFolder(run).checkpoints()
    if len(checkpoints) < (last or 2):
        raise UserError(
            f"{run} has {count(len(checkpoints), 'checkpoint')}, not {last or 2}. A run keeps as "
            "many as train.keep_checkpoints says."
        )
    updates = list(checkpoints)[-(last or 0) :]
    parse_config(run)  # only to see that it is whole
    vocabulary = Vocabulary.load(run / "vocab")
    mean: dict[str, Tensor] = {}
    with Progress("averaging", len(updates), "checkpoints") as progress:
        for number, update in enumerate(updates, 1):
            read_checkpoint(checkpoints[update])
            for name, tensor in load_tensors(checkpoints[update] / WEIGHTS).items():
                if name in mean and tensor.is_floating_point():
                    mean[name].lerp_(tensor, 1 / number)
                else:
                    mean[name] = tensor.clone()
            progress.advance()
    with staged(folder) as partial:
        vocabulary.save(partial)
        shutil.copyfile(run / CONFIG, partial / CONFIG)
        save_tensors(mean, partial / WEIGHTS)
    return updates
