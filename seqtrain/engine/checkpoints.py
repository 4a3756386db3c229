"""Save and restore a run, in a layout that does not depend on the number of ranks."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor, nn

from seqtrain.distributed.group import Parallel
from seqtrain.distributed.shards import local, local_part, whole
from seqtrain.engine.optimizers import Optimizer
from seqtrain.engine.state import State, TokenLimits
from seqtrain.errors import RunError, UserError
from seqtrain.nn.weights import check_shapes, load_tensors, named_weights, save_tensors
from seqtrain.run_folder import OPTIMIZER, STATE, WEIGHTS, RunFolder, checksum
from seqtrain.storage import PARTIAL, read_json, remove, remove_partial, staged, write_json


@contextmanager
def writing(folder: RunFolder, parallel: Parallel) -> Iterator[None]:
    """Guard what rank 0 writes, so that a full disk ends all ranks with one message."""
    with parallel.sync_errors():
        try:
            yield
        except OSError as error:
            raise RunError(
                f"cannot write to {folder.path}: {error.strerror or error}. Earlier checkpoints "
                f"are intact. Make room on the disk, then run: {folder.resume_command}"
            ) from None


class Checkpoints:
    def __init__(
        self,
        folder: RunFolder,
        model: nn.Module,
        optimizer: Optimizer,
        parallel: Parallel,
        keep: int,
    ) -> None:
        self.folder, self.parallel, self.keep = folder, parallel, keep
        self._files = {WEIGHTS: named_weights(model), OPTIMIZER: optimizer.state}

    def check_room(self, where: Path) -> None:
        """Refuse a run whose checkpoints and best model will not fit on the disk."""
        weights, optimizer = (
            sum(tensor.numel() * tensor.element_size() for tensor in tensors.values())
            for tensors in self._files.values()
        )
        # Those kept, the best and the one being written; and the best model while it is replaced.
        to_come = max(1, self.keep + 2 - len(self.folder.checkpoints()))
        needed = to_come * (weights + optimizer) + 2 * weights
        free = shutil.disk_usage(next(p for p in (where, *where.parents) if p.exists())).free
        if free < needed:
            raise UserError(
                f"run.dir: {where} has {free / 2**20:,.0f} MiB free, but the checkpoints need "
                f"{needed / 2**20:,.0f} MiB. Make room, or lower train.keep_checkpoints."
            )

    @torch.no_grad()
    def load(self, checkpoint: Path) -> None:
        for name, tensors in self._files.items():
            stored = load_tensors(checkpoint / name)
            check_shapes(tensors, stored, checkpoint / name)
            for key, tensor in tensors.items():
                local(tensor).copy_(local_part(stored[key], tensor))

    def save(self, state: State, token_limits: TokenLimits) -> None:
        files = {name: self._collect(tensors) for name, tensors in self._files.items()}
        with writing(self.folder, self.parallel):
            if not self.parallel.is_main:
                return
            if not all(_is_finite(t) for tensors in files.values() for t in tensors.values()):
                raise RunError(
                    f"the weights are no longer finite at update {state.update:,}, so they are not "
                    "saved. Earlier checkpoints are intact. Start again with a lower optim.lr."
                )
            with staged(self.folder.checkpoint(state.update)) as partial:
                partial.mkdir()
                for name, tensors in files.items():
                    save_tensors(tensors, partial / name)
                checksums = {name: checksum(partial / name) for name in files}
                write_json(partial / STATE, _record(state, token_limits, checksums))
            self._prune(state)

    def amend(self, state: State, token_limits: TokenLimits) -> None:
        """Record in this update's checkpoint what has been decided since it was saved."""
        with writing(self.folder, self.parallel):
            if self.parallel.is_main:
                path = self.folder.checkpoint(state.update) / STATE
                write_json(path, _record(state, token_limits, read_json(path)["checksums"]))
                self._prune(state)

    def publish(self, update: int) -> None:
        """Make the weights of a checkpoint those of `model/`."""
        with writing(self.folder, self.parallel):
            if self.parallel.is_main:
                with staged(self.folder / "model" / WEIGHTS) as partial:
                    shutil.copyfile(self.folder.checkpoint(update) / WEIGHTS, partial)

    @torch.no_grad()
    def load_published(self) -> None:
        stored = load_tensors(self.folder / "model" / WEIGHTS)
        for name, tensor in self._files[WEIGHTS].items():
            local(tensor).copy_(local_part(stored[name], tensor))

    def discard_after(self, update: int) -> None:
        """Remove what killed writers left, and damaged checkpoints that will be written again."""
        for folder in (self.folder.path, self.folder / "model", self.folder / "checkpoints"):
            remove_partial(folder)
        for later, folder in self.folder.checkpoints().items():
            if later > update:
                remove(folder)

    def _collect(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        gathered = ((name, whole(tensor.detach())) for name, tensor in tensors.items())
        return {name: tensor.cpu() for name, tensor in gathered if self.parallel.is_main}

    def _prune(self, state: State) -> None:
        for update, folder in list(self.folder.checkpoints().items())[: -self.keep]:
            if update != state.best_update:
                remove(folder.rename(folder.with_name(f".{folder.name}.old{PARTIAL}")))


def _is_finite(tensor: Tensor) -> bool:
    return bool(tensor.isfinite().all())


def _record(
    state: State, token_limits: TokenLimits, checksums: dict[str, int]
) -> dict[str, object]:
    return {"state": asdict(state), "budgets": asdict(token_limits), "checksums": checksums}
