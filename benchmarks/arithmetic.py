"""What the hardware can multiply, and what a Transformer asks of it."""

import time

import torch

from seqtrain.nn.linear import onednn_linear, prefers_onednn


def clock(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.monotonic()


def matmul_rates(device: torch.device, size: int | None = None) -> dict[str, float]:
    """FLOP/s of a large product by library: in bfloat16 on a GPU, in float32 on a CPU."""
    usual, dtype = (8192, torch.bfloat16) if device.type == "cuda" else (1024, torch.float32)
    size = size or usual
    matrix = torch.randn(size, size, device=device, dtype=dtype)
    products = {"torch.mm": torch.mm}
    if device.type == "cpu" and prefers_onednn():
        products["oneDNN"] = onednn_linear

    def seconds(product) -> float:
        started = clock(device)
        for _ in range(10):
            product(matrix, matrix)
        return (clock(device) - started) / 10

    return {n: 2 * size**3 / min(seconds(p) for _ in range(5)) for n, p in products.items()}


def flops_per_token(
    dim: int, ffn_dim: int, layers: int, vocabulary: int, source_share: float
) -> float:
    """Matrix products in training for each target token, given the source tokens for each."""
    per_source = layers * (4 * dim + 2 * ffn_dim + 2 * dim)
    per_target = layers * (6 * dim + 2 * ffn_dim) + vocabulary
    return 6 * dim * (source_share * per_source + per_target)
