"""Call the user's code after each update and each validation, alike on all ranks."""

import os
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn

from seqtrain.distributed.group import Parallel
from seqtrain.distributed.replicas import Replica
from seqtrain.engine.generators import preserved_generators, seed_generators
from seqtrain.engine.optimizers import trained_parameters
from seqtrain.engine.state import State
from seqtrain.engine.state_dicts import as_tensors
from seqtrain.errors import UserError
from seqtrain.nn.weights import stored_name, unwrapped
from seqtrain.progress import warn_once
from seqtrain.tasks.metrics import Metrics

_CONSTANTS = (type, os.PathLike, types.FunctionType, types.BuiltinFunctionType, types.MethodType)
_ADVICE = "Give the class a state_dict and a load_state_dict, or keep plain values and tensors."


class RunView:
    """A run under way, as a callback sees it.

    Attributes:
        update: The number of the latest update.
        epoch: Its epoch, from 1.
    """

    def __init__(self, state: State, model: Callable[[], nn.Module]) -> None:
        self.update = state.update
        self.epoch = state.epoch
        self.values: dict[str, float] = {}
        self.is_stopped = False
        self._model = model

    @property
    def model(self) -> nn.Module:
        """The model with all its weights. Changes to them and to `requires_grad` take effect."""
        return self._model()

    def log(self, name: str, value: float) -> None:
        """Record a number in metrics.jsonl and every logger, as `callbacks/NAME`."""
        if name in ("split", "set", "update", "epoch"):
            raise UserError(f"a callback cannot log {name}, which every row has. Rename it.")
        self.values[name] = float(value.detach() if hasattr(value, "detach") else value)

    def stop(self) -> None:
        """End the run as a limit does: it is validated, tested and saved."""
        self.is_stopped = True


class Callback:
    """The base of what `train.callbacks.NAME._target_` names. It runs on every rank."""

    def on_update(self, run: RunView) -> None:
        """Called after each update."""

    def on_validation(self, run: RunView, metrics: Metrics) -> None:
        """Called after each validation, with its scores."""

    def state_dict(self) -> dict[str, Any]:
        """Return what checkpoints keep: by default, attributes of plain values and tensors."""
        for name in _unstorable(self):
            warn_once(f"a resume will not have {type(self).__name__}.{name}. {_ADVICE}")
        return {name: value for name, value in vars(self).items() if _can_be_stored(value)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take that back, when the run resumes."""
        vars(self).update(state)


def _can_be_stored(value: object) -> bool:
    try:
        as_tensors(value)
    except TypeError:
        return False
    return True


def _unstorable(callback: Callback) -> list[str]:
    """Its attributes that may change, and that the default `state_dict` would leave out."""
    if type(callback).state_dict is not Callback.state_dict:
        return []
    return [
        name
        for name, value in vars(callback).items()
        if not (_can_be_stored(value) or isinstance(value, _CONSTANTS))
    ]


class Callbacks:
    """Holds the weights that the optimizer knows, of which `State.frozen` are frozen for now."""

    def __init__(
        self,
        members: Mapping[str, Callback],
        replica: Replica,
        parallel: Parallel,
        state: State,
        seed: int,
    ) -> None:
        for key, callback in members.items():
            if names := _unstorable(callback):
                raise UserError(f"{key}: no checkpoint can hold its {names[0]}. {_ADVICE}")
        self.members = members
        self._seed = seed
        self._replica = replica
        self._parallel = parallel
        self._state = state
        self._known = trained_parameters(replica.task)
        self._fixed = {
            stored_name(n): p for n, p in replica.task.named_parameters() if not p.requires_grad
        }

    def freeze(self) -> None:
        frozen = set(self._state.frozen)
        for name, parameter in self._known.items():
            parameter.requires_grad_(name not in frozen)

    def after_update(self) -> dict[str, float]:
        """Return the values to log."""
        values = self._call(lambda callback, run: callback.on_update(run), stream=0)
        thawed = [name for name, parameter in self._fixed.items() if parameter.requires_grad]
        if thawed:
            raise UserError(
                f"{thawed[0]} has been unfrozen, but the optimizer does not hold it. Freeze it "
                "with train.freeze, and unfreeze it in one of train.callbacks."
            )
        return values

    def after_validation(self, metrics: Metrics) -> dict[str, float]:
        return self._call(
            lambda callback, run: callback.on_validation(run, dict(metrics)), stream=1
        )

    def _call(self, hook: Callable[[Callback, RunView], None], stream: int) -> dict[str, float]:
        """Rank 0 has the say on what is frozen and on stopping."""
        if not self.members:
            return {}
        state = self._state
        device = self._parallel.device
        with preserved_generators(device), self._lending() as model:
            seed_generators([self._seed, stream, state.update], device)
            run = RunView(state, model)
            for callback in self.members.values():
                hook(callback, run)
        for name, parameter in self._fixed.items():
            if parameter.requires_grad:  # by a call for a whole part, such as Whisper's encoder
                warn_once(f"{name} stays frozen, since the model itself has fixed it.", "thawed")
                parameter.requires_grad_(False)
        frozen = [name for name, parameter in self._known.items() if not parameter.requires_grad]
        state.frozen, is_stopped = self._parallel.of_main((frozen, run.is_stopped))
        state.stopped |= is_stopped
        self.freeze()
        return run.values

    @contextmanager
    def _lending(self) -> Iterator[Callable[[], nn.Module]]:
        """Sharded weights are gathered only if a callback asks for them."""
        lent: list[nn.Module] = []
        with ExitStack() as stack:

            def model() -> nn.Module:
                if not lent:
                    lent.append(unwrapped(stack.enter_context(self._replica.editable()).model))
                return lent[0]

            yield model
