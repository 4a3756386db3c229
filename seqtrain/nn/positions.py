"""Sinusoidal and rotary position signals, for sequences of any length."""

import torch
from torch import Tensor


def angles(positions: Tensor, dim: int) -> Tensor:
    """`[tokens, dim / 2]`"""
    steps = torch.arange(0, dim, 2, device=positions.device, dtype=torch.float32)
    return positions[:, None] * 10_000.0 ** (-steps / dim)


def sinusoids(positions: Tensor, dim: int) -> Tensor:
    phase = angles(positions, dim)
    return torch.cat([phase.sin(), phase.cos()], dim=-1)


def rotations(positions: Tensor, head_dim: int) -> Tensor:
    """The cosine and sine that `rotate` takes, as `[tokens, 1, head_dim / 2, 2]`."""
    phase = angles(positions, head_dim)
    return torch.stack([phase.cos(), phase.sin()], dim=-1)[:, None]


def rotate(x: Tensor, rotation: Tensor) -> Tensor:
    """Turn each pair of neighbouring channels of `[tokens, heads, head_dim]`."""
    pairs = x.float().unflatten(-1, (-1, 2))
    if torch.compiler.is_compiling():  # the compiler cannot fuse complex numbers
        cos, sin = rotation.split(1, -1)
        signs = 2 * torch.arange(2, device=x.device) - 1
        turned = pairs * cos + pairs.flip(-1) * sin * signs
    else:
        turned = torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(rotation))
    return turned.flatten(-2).to(x.dtype)
