"""The global random generators, which users' own models and tasks may draw from."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch


def seed_generators(ingredients: Sequence[int], device: torch.device) -> None:
    """Seed those of torch, NumPy and Python."""
    seed = int(np.random.SeedSequence(ingredients).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


@contextmanager
def preserved_generators(device: torch.device) -> Iterator[None]:
    """Put them all back afterwards, since they belong to the calling program."""
    states = np.random.get_state(), random.getstate()
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For building a model on the CPU."""
    cpu = torch.device("cpu")
    with preserved_generators(cpu):
        seed_generators([seed], cpu)
        torch.default_generator.manual_seed(seed)
        yield
