"""Average the weights of a run's checkpoints into a model folder."""

import shutil
from pathlib import Path

from torch import Tensor

from seqtrain.errors import UserError
from seqtrain.nn.tensor_files import load_tensors, save_tensors
from seqtrain.progress import Progress, count
from seqtrain.store.config_file import read_config_file
from seqtrain.store.kinds import find_model, find_run
from seqtrain.store.layout import CONFIDENCE, CONFIG, FROZEN, GLOSSARY, WEIGHTS
from seqtrain.store.outputs import Outputs
from seqtrain.store.run_folder import RunFolder, read_checkpoint
from seqtrain.vocab.vocabulary import Vocabulary


def _newest_in_a_row(run: Path, updates: list[int]) -> list[int]:
    """Leave out an old best checkpoint, if others have been saved and removed since."""
    keys, _ = read_config_file(run)
    if len(updates) < 2:
        return updates
    oldest, following = updates[:2]
    periods = filter(None, [keys["train.valid_every"], keys["train.save_every"]])
    was_skipped = any((following - 1) // period > oldest // period for period in periods)
    return updates[1:] if was_skipped else updates


def average(run: Path, last: int | None, folder: Path) -> list[int]:
    """Return the updates that went into the average."""
    outputs = Outputs()
    outputs.check_folder(folder)
    run = find_run(run).path
    checkpoints = RunFolder(run).checkpoints()
    in_a_row = _newest_in_a_row(run, [update for update in checkpoints if update])
    if len(in_a_row) < (last or 2):
        raise UserError(
            f"{run} has {count(len(in_a_row), 'checkpoint')} in a row, not {last or 2}. A run "
            "keeps as many as train.keep_checkpoints says, beside its best."
        )
    updates = in_a_row[-(last or 0) :]
    vocabulary = Vocabulary.load(run / "vocab")
    mean: dict[str, Tensor] = {}
    with Progress("averaging", len(updates), "checkpoints") as progress:
        for number, update in enumerate(updates, 1):
            record = read_checkpoint(checkpoints[update])
            for name, tensor in load_tensors(checkpoints[update] / WEIGHTS).items():
                if name in mean and tensor.is_floating_point():
                    mean[name].lerp_(tensor, 1 / number)
                else:
                    mean[name] = tensor.clone()
            progress.advance()
    if record[FROZEN]:
        mean = load_tensors(find_model(run) / WEIGHTS) | mean
    with outputs.folder(folder) as partial:
        vocabulary.save(partial)
        for name in (name for name in (CONFIG, GLOSSARY, CONFIDENCE) if (run / name).exists()):
            shutil.copyfile(run / name, partial / name)
        save_tensors(mean, partial / WEIGHTS)
    return updates
