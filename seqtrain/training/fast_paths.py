"""Which functions of a task `parallel.compile` and `parallel.cuda_graphs` replace."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from seqtrain.distributed.config import ParallelConfig
from seqtrain.engine.fast_path import FastPath, Function
from seqtrain.models.static_decoder import StaticDecoder, advance
from seqtrain.models.transformer import CachedDecoder, Transformer
from seqtrain.nn.buckets import in_buckets
from seqtrain.nn.loss import fusable_loss_and_errors, loss_and_errors, loss_kernel
from seqtrain.nn.weights import blocks, replace_method, wrap_in_training
from seqtrain.progress import log
from seqtrain.tasks.task import Task

_COMPARED_ROWS = 256


def attach_fast_paths(task: Task, options: ParallelConfig, device: torch.device) -> list[FastPath]:
    """Return them in the order of their proofs. Until then, all are off."""
    on_gpu = device.type == "cuda"
    paths: list[FastPath] = []
    if options.compile is True or (options.compile and on_gpu):
        new = partial(FastPath, is_automatic=options.compile == "auto", device=device)
        paths.append(_layers(task, new(name="compiled layers", stage="training")))
        paths.append(_loss(task, new(name="the compiled loss", stage="training")))
    model = task.model
    if options.cuda_graphs and on_gpu and isinstance(model, Transformer) and _is_stock(model):
        paths += _cuda_graphs(model, options.cuda_graphs == "auto", device)
    elif options.cuda_graphs is True:
        needed = "the built-in Transformer's own forward" if on_gpu else "a GPU"
        log.warning("CUDA graphs are left off: they need %s", needed)
    return paths


def _is_stock(model: Transformer) -> bool:
    return all(getattr(type(model), n) is getattr(Transformer, n) for n in ("read", "forward"))


def _layers(task: Task, path: FastPath) -> FastPath:
    for block in blocks(task.model):
        wrap_in_training(block, lambda plain: path.switched(plain, path.compiled(plain)))
    return path


def _loss(task: Task, path: FastPath) -> FastPath:
    compiled = path.compiled(fusable_loss_and_errors)

    def checked(logits: Tensor, labels: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
        """Unlike a whole pass in half precision, this can be compared to the last bit or two."""
        torch._dynamo.mark_static(logits, 1)  # so that the kernel knows its rows to be aligned
        losses, errors = compiled(logits, labels, smoothing)
        if not path.is_comparing:
            return losses, errors
        rows = slice(_COMPARED_ROWS)
        loss, expected = loss_and_errors(logits[rows], labels[rows], smoothing)
        is_close = torch.allclose(errors[rows].float(), expected.float(), rtol=0.02, atol=1e-6)
        if not (is_close and torch.allclose(losses[rows].sum(), loss, rtol=1e-3, atol=1e-4)):
            path.failure = "its values are not those of the plain one"
        return losses, errors

    kernel = path.switched(loss_and_errors, checked)

    def with_kernel(forward: Function, batch: Any) -> Any:
        token = loss_kernel.set(kernel)
        try:
            return forward(batch)
        finally:
            loss_kernel.reset(token)

    wrap_in_training(task, lambda forward: partial(with_kernel, forward))
    return path


def _cuda_graphs(
    model: Transformer, is_automatic: bool, device: torch.device
) -> Iterator[FastPath]:
    new = partial(FastPath, is_automatic=is_automatic, device=device, has_cuda_graphs=True)
    training = new(name="CUDA graphs in training", stage="training")
    wrap_in_training(
        model, lambda plain: training.switched(plain, in_buckets(training.compiled(plain)))
    )
    yield training
    if model.design.attention is None:  # or it would need the whole history of each hypothesis
        yield _search(model, new(name="CUDA graphs in search", stage="search"))


def _search(model: Transformer, path: FastPath) -> FastPath:
    plain_start = model.start
    step = path.switched(advance, path.compiled(advance))

    def start(source: Any) -> Any:
        stepper = plain_start(source)
        is_static = path.is_on and type(stepper) is CachedDecoder
        return StaticDecoder(stepper, step) if is_static else stepper  # type: ignore[arg-type]

    replace_method(model, "start", start)
    return path
