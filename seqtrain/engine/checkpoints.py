"""Save and restore a run, on any number of ranks. Sharded ranks each write their own rows."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from seqtrain.distributed.group import Parallel
from seqtrain.distributed.launcher import heartbeat
from seqtrain.distributed.shards import is_sharded, local, local_rows, whole
from seqtrain.engine.frozen import Frozen
from seqtrain.engine.optimizers import Optimizer
from seqtrain.engine.state import State, TokenLimits
from seqtrain.engine.state_dicts import Stateful, as_tensors, from_tensors
from seqtrain.errors import RunError, UserError
from seqtrain.nn.tensor_files import StoredTensors, load_tensors, save_tensors, stream_tensors
from seqtrain.nn.weights import check_shapes, task_weights
from seqtrain.store.best_model import Best, BestModel
from seqtrain.store.files import (
    DISK_FULL,
    PARTIAL,
    checksum,
    remove,
    remove_partial,
    staged,
    write_json,
)
from seqtrain.store.layout import (
    CONFIG,
    FROZEN,
    OPTIMIZER,
    PLUG_INS,
    STATE,
    WEIGHTS,
    part_of,
)
from seqtrain.store.run_folder import RunFolder, read_record

Tensors = dict[str, dict[str, Tensor]]  # the tensors of a checkpoint, by file and name


@contextmanager
def writing(folder: RunFolder, parallel: Parallel, patient: bool = False) -> Iterator[None]:
    """Guard what rank 0 writes, so that a full disk ends all ranks with one message."""
    with parallel.sync_errors(patient):
        try:
            if parallel.is_main and not (folder / CONFIG).exists():
                raise RunError(
                    f"{folder.path} has been moved or deleted during the run. If it has moved, "
                    "give its new place to seqtrain resume."
                )
            yield
        except OSError as error:
            full = error.errno in (*DISK_FULL, None)  # safetensors gives no number
            remedy = "Make room on the disk" if full else "Fix that"
            raise RunError(
                f"cannot write to {error.filename or folder.path}: {error.strerror or error}. "
                f"Earlier checkpoints are intact. {remedy}, then run: {folder.resume_command}"
            ) from None


class Checkpoints:
    def __init__(
        self,
        folder: RunFolder,
        task: nn.Module,
        optimizer: Optimizer,
        parallel: Parallel,
        *,
        keep: int,
        plug_ins: Mapping[str, Stateful],
        frozen: Frozen | None = None,
    ) -> None:
        """`plug_ins` are the objects whose states have no fixed shape, by their keys."""
        self._plug_ins = plug_ins
        self.folder = folder
        self.parallel = parallel
        self.keep = keep
        self._best = BestModel(folder, self._write_model)
        self._frozen = frozen or Frozen({}, {}, {}, "")
        weights = {n: w for n, w in task_weights(task).items() if n not in self._frozen.outlines}
        self._files = {WEIGHTS: weights, OPTIMIZER: optimizer.state}
        self._has_parts = any(map(is_sharded, weights.values()))

    def _write_model(self, checkpoints_weights: Path, path: Path) -> None:
        stored = StoredTensors(checkpoints_weights)

        def read(name: str) -> Tensor:
            heartbeat()
            return stored[name] if name in stored else self._frozen.read(name)

        stream_tensors({**self._frozen.outlines, **stored.outlines()}, read, path)

    def _check_disk_space(self, where: Path) -> None:
        """Refuse a run whose checkpoints and best model will not fit on the disk."""
        weights, optimizer, frozen = (
            sum(tensor.numel() * tensor.element_size() for tensor in tensors.values())
            for tensors in (*self._files.values(), self._frozen.outlines)
        )
        # Those kept, the best and the one being written; and the best model while it is replaced.
        to_come = max(1, self.keep + 2 - len(self.folder.checkpoints()))
        needed = to_come * (weights + optimizer) + 2 * (weights + frozen)
        free = shutil.disk_usage(_nearest_folder(where)).free
        if free < needed:
            raise UserError(
                f"run.dir: {where} has {free / 2**20:,.0f} MiB free, but the checkpoints need "
                f"{needed / 2**20:,.0f} MiB. Make room, or lower train.keep_checkpoints."
            )

    @torch.no_grad()
    def load(self, checkpoint: Path) -> None:
        for name, tensors in self._files.items():
            stored = StoredTensors(checkpoint / name)
            found = {n: o for n, o in stored.outlines().items() if n not in self._frozen.outlines}
            check_shapes(tensors, found, checkpoint / name)
            _fill(tensors, stored)
        if self._plug_ins:
            found = load_tensors(checkpoint / PLUG_INS)
            for key, plug_in in self._plug_ins.items():
                own = {n.rpartition("/")[2]: t for n, t in found.items() if n.startswith(f"{key}/")}
                plug_in.load_state_dict(from_tensors(own, self.parallel.device))

    def save(self, state: State, token_limits: TokenLimits) -> None:
        files = self._own_files()
        guard = partial(writing, self.folder, self.parallel)
        with guard():
            if not all(_is_finite(t) for n in files if n != PLUG_INS for t in files[n].values()):
                raise RunError(
                    f"the weights are no longer finite at update {state.update:,}, so they are not "
                    "saved. Earlier checkpoints are intact. Start again in another run.dir, with a "
                    "lower optim.lr."
                )
        position = _position(state, token_limits)
        self._write(files, position, self.folder.checkpoint(state.update), guard)
        with guard():
            if self.parallel.is_main:
                self._prune(state)

    def rehearse(self, where: Path, state: State, token_limits: TokenLimits) -> None:
        """Write a checkpoint on the disk that the run's will go to, and remove it."""

        @contextmanager
        def guard() -> Iterator[None]:
            with self.parallel.sync_errors():
                try:
                    yield
                except OSError as error:
                    raise RunError(
                        f"cannot write to {where}: {error.strerror or error}. Make room for a "
                        "checkpoint there, or choose another run.dir."
                    ) from None

        with guard():
            if self.parallel.is_main:
                self._check_disk_space(where)
        trial = _nearest_folder(where) / f".trial.{os.getpid()}{PARTIAL}"
        try:
            self._write(self._own_files(), _position(state, token_limits), trial, guard)
        finally:
            remove(trial)

    def _own_files(self) -> Tensors:
        """Rank 0 writes all that is not sharded."""
        parallel = self.parallel
        plug_ins = {PLUG_INS: self._collect_plug_ins()} if self._plug_ins else {}
        files: Tensors = plug_ins if parallel.is_main else {}
        for name, tensors in self._files.items():
            own = {
                key: local(tensor.detach())
                for key, tensor in tensors.items()
                if parallel.is_main or (is_sharded(tensor) and local(tensor).numel())
            }
            if self._has_parts:
                files[part_of(name, parallel.rank, parallel.world_size)] = own
            elif parallel.is_main:
                files[name] = own
        return files

    def _collect_plug_ins(self) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for key, plug_in in self._plug_ins.items():
            try:
                own = as_tensors(plug_in.state_dict())
            except TypeError as error:
                raise UserError(f"{key}: in its state, {error}. Keep plain values.") from None
            tensors |= {f"{key}/{name}": tensor for name, tensor in own.items()}
        return {name: tensor.clone() for name, tensor in self._collect(tensors).items()}

    def _write(
        self,
        files: Tensors,
        position: dict[str, object],
        checkpoint: Path,
        guard: Callable[[], AbstractContextManager[None]],
    ) -> None:
        """Rank 0 opens a staged folder, all write into it, and rank 0 gives it its name."""
        parallel = self.parallel
        with ExitStack() as staging:
            folder = checkpoint
            with guard():
                if parallel.is_main:
                    remove(checkpoint)  # any part of one
                    folder = staging.enter_context(staged(checkpoint))
                    folder.mkdir()
            folder = parallel.of_main(folder)
            with guard():
                for name, tensors in files.items():
                    save_tensors(tensors, folder / name)
                own = {name: checksum(folder / name) for name in files}
            checksums = {name: each[name] for each in parallel.gather(own) for name in each}
            with guard():
                if parallel.is_main:
                    record = {"checksums": checksums, FROZEN: self._frozen.digest or None}
                    write_json(folder / STATE, record | position)
                    staging.close()

    def keep_aside(self) -> Path:
        """Write rank 0's weights as a model of their own, and return its folder."""
        weights = {**self._frozen.values, **self._collect(self._files[WEIGHTS])}
        outlines = {**weights, **self._frozen.outlines}
        kept = self.parallel.of_main(self._best.free_name())
        with writing(self.folder, self.parallel):
            if self.parallel.is_main:
                with staged(kept) as folder:
                    self._best.write_all_but_weights(folder)
                    stream_tensors(outlines, weights.__getitem__, folder / WEIGHTS)
        return kept

    def has(self, update: int) -> bool:
        """Whether a checkpoint is on the disk. Users delete them even during a run."""
        folder = self.folder.checkpoint(update)
        names = (
            [STATE, *read_record(folder)["checksums"]] if (folder / STATE).is_file() else [STATE]
        )
        return self.parallel.of_main(all((folder / name).is_file() for name in names))

    def amend(self, state: State, token_limits: TokenLimits) -> None:
        """Record in this update's checkpoint what has been decided since it was saved."""
        with writing(self.folder, self.parallel):
            if self.parallel.is_main:
                path = self.folder.checkpoint(state.update) / STATE
                write_json(path, read_record(path.parent) | _position(state, token_limits))
                self._prune(state)

    def best_model(self) -> Best | None:
        """What `model/` holds, after any files that have gone from it are written again."""
        with writing(self.folder, self.parallel):
            found = self._best.restore() if self.parallel.is_main else None
        return self.parallel.of_main(found)

    def keep_as_best(
        self, update: int, score: float | None, confidence: dict[str, Any] | None
    ) -> None:
        """Make the weights of a checkpoint those of `model/`."""
        with writing(self.folder, self.parallel, patient=True):  # a large one takes long
            if self.parallel.is_main:
                if confidence:
                    self._best.keep_confidence(confidence)
                self._best.keep_as_best(update, score)

    @contextmanager
    def best_weights(self) -> Iterator[None]:
        """Give the model the weights of `model/` for a while."""
        stored = StoredTensors(self.folder / "model" / WEIGHTS)
        weights = self._files[WEIGHTS]
        with torch.no_grad():
            own = {name: local(tensor).to("cpu", copy=True) for name, tensor in weights.items()}
            _fill(weights, stored)
        yield
        with torch.no_grad():
            for name, tensor in weights.items():
                local(tensor).copy_(own[name])

    def take_over(self, state: State) -> None:
        """On rank 0: clear up after killed writers, and find out what `model/` holds."""
        for folder in (self.folder.path, self.folder / "model", self.folder / "checkpoints"):
            remove_partial(folder)
        self._best.open(state.validations.best_update, state.validations.best)
        for later, folder in self.folder.checkpoints().items():
            if later > state.update:  # it is damaged, and will be written again
                remove(folder)

    def _collect(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        gathered = ((name, whole(tensor.detach())) for name, tensor in tensors.items())
        return {name: tensor.cpu() for name, tensor in gathered if self.parallel.is_main}

    def _prune(self, state: State) -> None:
        """The starting model does not count among the newest."""
        checkpoints = self.folder.checkpoints()
        newest = [update for update in checkpoints if update][-self.keep :]
        for update, folder in checkpoints.items():
            if update not in (*newest, state.validations.best_update, state.update):
                remove(folder.rename(folder.with_name(f".{folder.name}.old{PARTIAL}")))


def _nearest_folder(path: Path) -> Path:
    """`seqtrain check` does not make the run folder."""
    return next(folder for folder in (path, *path.parents) if folder.exists())


def _fill(tensors: Mapping[str, Tensor], stored: StoredTensors) -> None:
    for name in tensors.keys() & stored.keys():
        tensor = tensors[name]
        own = stored.rows(name, local_rows(tensor)) if is_sharded(tensor) else stored[name]
        local(tensor).copy_(own)


def _is_finite(tensor: Tensor) -> bool:
    return bool(tensor.isfinite().all())


def _position(state: State, token_limits: TokenLimits) -> dict[str, object]:
    return {"state": asdict(state), "budgets": asdict(token_limits)}
