"""A compiled way to compute the same, which a proof switches on, and which can always give way."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch.utils.checkpoint import _StopRecomputationError

from seqtrain.errors import is_out_of_memory, summary
from seqtrain.nn import attention
from seqtrain.nn.dropout import traceable
from seqtrain.progress import warn_once
from seqtrain.store.cache import cache_folder

Function = Callable[..., Any]
_OPTIONS = {
    "triton.mix_order_reduction_non_strict_mode": True,  # or a norm has a graph for each size
    "combo_kernels": True,  # one launch for many small kernels, such as the casts of weights
    "combo_kernels_pointwise_only": True,
}
_CACHE_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"


@dataclass(kw_only=True, eq=False)
class FastPath:
    """Some functions that are compiled together or not at all."""

    name: str
    stage: Literal["training", "search"]  # where it runs, and so how it is proven
    is_automatic: bool  # then it has to pay, and otherwise only to be right
    device: torch.device
    has_cuda_graphs: bool = False
    is_on: bool = False
    is_comparing: bool = False
    is_proven: bool = False
    was_used: bool = False
    failure: str | None = None
    speedup: float = 1.0

    def __str__(self) -> str:
        return f"{self.name} ({self.speedup:.2f} times the speed)"

    def switched(self, plain: Function, fast: Function) -> Function:
        """Return a function that calls `fast` while this is on.

        One whose `fast` has failed stays plain. It alone does, since recomputation has to repeat
        the others as they ran. Compiled code that calls it traces `plain`.
        """
        has_failed = False

        def call(*arguments: Any, **options: Any) -> Any:
            nonlocal has_failed
            if not torch.compiler.is_compiling() and self.is_on and not has_failed:
                self.was_used = True
                try:
                    return fast(*arguments, **options)
                except Exception as error:
                    if is_out_of_memory(error) or isinstance(error, _StopRecomputationError):
                        raise
                    has_failed = True
                    self._note(error)
            return plain(*arguments, **options)

        return call

    def compiled(self, function: Function) -> Function:
        """The compiler is imported at the first call."""
        built: list[Function] = []

        def call(*arguments: Any, **options: Any) -> Any:
            with _compiler_settings(), traceable(self.device):
                if not built:
                    built.append(self._compile(function))
                return built[0](*arguments, **options)

        return call

    def _compile(self, function: Function) -> Function:
        """One graph serves all sizes. With CUDA graphs, it is recorded anew for each of them."""
        torch.compiler.assume_constant_result(attention.has_flash)
        wanted = _OPTIONS | {"triton.cudagraphs": self.has_cuda_graphs}
        known = torch._inductor.list_options()  # which differ between releases
        options: dict[str, Any] = {name: wanted[name] for name in wanted if name in known}
        return torch.compile(function, fullgraph=True, dynamic=True, options=options)

    def _note(self, error: Exception) -> None:
        self.failure = f"it does not build ({summary(getattr(error, 'inner_exception', error))})"
        if self.is_proven:
            warn_once(f"part of the run goes on without {self.name}: {self.failure}")


@contextmanager
def _compiler_settings() -> Iterator[None]:
    from torch._dynamo import config as tracer
    from torch._functorch import config as autograd
    from torch.fx.experimental import _config as shapes

    with (
        tracer.patch(specialize_float=True),  # such as the rate of dropout
        shapes.patch(use_duck_shape=False),  # type: ignore[attr-defined]  # sizes are equal by chance
        autograd.patch(force_non_lazy_backward_lowering=True),  # so that it can give way too
    ):
        yield


@contextmanager
def keeping_compiled_code() -> Iterator[None]:
    """Have it in seqtrain's cache, unless the user has named a place. torch's is temporary."""
    from torch._inductor.runtime.cache_dir_utils import cache_dir, default_cache_dir

    before = cache_dir()
    if before == default_cache_dir():
        os.environ[_CACHE_VARIABLE] = str(cache_folder() / "compiled")
    try:
        yield
    finally:
        os.environ[_CACHE_VARIABLE] = before
