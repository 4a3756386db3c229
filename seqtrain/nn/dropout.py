"""Dropout that costs a CPU sixteen cheap random bits an element."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

_LEVELS = 1 << 16


class Dropout(nn.Module):
    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p
        self._dropped_levels = min(round(p * _LEVELS), _LEVELS - 1)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """Return `dropout(x)`, plus `residual` if there is one."""
        if self.training and self.p:
            if x.is_cpu and not torch.compiler.is_compiling():
                mask = self._mask(x)
                return x * mask if residual is None else torch.addcmul(residual, x, mask)
            x = F.dropout(x, self.p)
        return x if residual is None else residual + x

    def _mask(self, x: Tensor) -> Tensor:
        # The seed comes from torch, so whatever restores torch's generator repeats the mask.
        generator = np.random.SFC64(int(torch.randint(1 << 62, ())))
        bits = generator.random_raw(-(-x.numel() // 4)).view(np.uint16)[: x.numel()]
        kept = torch.from_numpy((bits >= self._dropped_levels).view(np.uint8)).view(x.shape)
        return kept.to(x.dtype).mul_(_LEVELS / (_LEVELS - self._dropped_levels))
