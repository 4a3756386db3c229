"""Count the memory of fine-tuning Llama at full size, on fake tensors. It needs no GPU or weights.

One rank of a fake process group runs an update of 2,048 tokens in bfloat16, with recomputation and
AdamW. The count is the peak of all live tensors, without what an allocator or NCCL adds.
"""

import argparse
import json
import tempfile
import weakref
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist
import transformers
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed import device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.watch import print_table
from seqtrain.config.compose import compose
from seqtrain.data.example import Example
from seqtrain.distributed.data_parallel import DataParallel
from seqtrain.distributed.fsdp import FullySharded
from seqtrain.distributed.group import Parallel
from seqtrain.distributed.shards import local
from seqtrain.engine.optimizers import AdamW, trained_parameters
from seqtrain.engine.precision import autocast
from seqtrain.nn import loss
from seqtrain.nn.recompute import recomputed
from seqtrain.nn.tensor_files import save_tensors
from seqtrain.nn.weights import blocks, wrap_in_training
from seqtrain.training import build
from tests.tiny_models import tiny_model

CPU = torch.device("cpu")
TOKENS = 2048
NAMES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
SHAPES = {"8B": (4096, 14336, 32, 32), "70B": (8192, 28672, 80, 64)}
LORA = ["model.lora_rank=16", "model.dtype=bfloat16"]
CASES = {
    "8B with LoRA, one card": ("8B", 1, LORA),
    "8B, all weights, eight ranks": ("8B", 8, []),
    "70B with LoRA, eight ranks": ("70B", 8, LORA),
}
_NOTICEABLE = 1 << 24  # bytes


class Peak(TorchDispatchMode):
    """FSDP frees a layer by resizing its storage, so sizes are read anew."""

    def __init__(self) -> None:
        super().__init__()
        self.storages = weakref.WeakValueDictionary()
        self.bytes = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if any(kind.__name__ == "DTensor" for kind in types):
            return NotImplemented  # it comes again with the shards
        result = op(*args, **(kwargs or {}))
        made = [t for t in tree_leaves(result) if isinstance(t, torch.Tensor) and t.device == CPU]
        storages = [tensor.untyped_storage() for tensor in made]
        self.storages.update({storage._cdata: storage for storage in storages})
        if not op.is_view and any(storage.nbytes() >= _NOTICEABLE for storage in storages):
            self.bytes = max(self.bytes, sum(each.nbytes() for each in self.storages.values()))
        return result


class Alone(Parallel):
    def adopt_main(self, tensors) -> float:
        return 0.0


def outline(folder: Path, size: str, keys: list[str]):
    """A task with Llama 3's shapes, and the tokenizer of a toy model."""
    name = tiny_model(folder, "chat")
    shape = dict(zip(NAMES, SHAPES[size], strict=True))
    settings = transformers.LlamaConfig(**shape, num_key_value_heads=8, vocab_size=128_256)
    settings.save_pretrained(name)
    keys = ["+recipe=finetune_chat", f"model.name={name}", "decode.max_input_length=9", *keys]
    config = compose([*keys, "data.train.path=unused"]).config
    vocabulary = config.model.own_vocabulary(config.job)
    save_tensors({}, folder / "none")
    model = build.outline_model(config, vocabulary, folder / "none")
    model._head._is_plain = True  # finding that out takes values
    return build.build_task(config, model, vocabulary).train()


def count(size: str, ranks: int, keys: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        task = outline(Path(folder), size, keys)
    ids = {"source": np.zeros((1, 2), np.int64), "target": np.ones(TOKENS - 1, np.int64)}
    batch = task.collate([Example(0, ids)])  # all tokens have a loss
    parallel = Alone(CPU, 0, ranks)
    with ExitStack() as stack:
        dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=ranks)
        stack.callback(dist.destroy_process_group)
        mesh = device_mesh.init_device_mesh("cpu", (ranks,))
        stack.enter_context(mock.patch.object(device_mesh, "init_device_mesh", lambda *_: mesh))
        stack.enter_context(mock.patch.dict(loss._CHUNK_ELEMENTS, cpu=loss._CHUNK_ELEMENTS["cuda"]))
        stack.enter_context(mock.patch.object(task, "to"))  # which cannot move fake weights
        stack.enter_context(FakeTensorMode(allow_non_fake_inputs=True))
        peak = stack.enter_context(Peak())
        replica = (
            FullySharded(task, parallel, torch.bfloat16)
            if ranks > 1
            else DataParallel(task, parallel)
        )
        for layer in blocks(task.model):
            wrap_in_training(layer, recomputed)
        optimizer = AdamW(trained_parameters(task), 0.9, 0.98, 0.0)
        replica.begin()
        with autocast(CPU, torch.bfloat16):
            total = task(batch)["cross_entropy"]
        replica.backward(total, last=True)
        held = [*task.parameters(), *optimizer.state.values()]
        shards = sum(local(tensor).nbytes for tensor in held)
        largest = max(weight.numel() * weight.element_size() for weight in task.parameters())
    return {
        "Peak": peak.bytes / 1e9,
        "Weights and optimizer": shards / 1e9,
        "Largest weight": largest / 1e9,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    found = {name: count(*case) for name, case in CASES.items()}
    if options.json:
        print(json.dumps(found))
        return
    rows = [[name, *(f"{gb:.1f}" for gb in figures.values())] for name, figures in found.items()]
    print_table(["GB on each card", *next(iter(found.values()))], rows)


if __name__ == "__main__":
    main()
