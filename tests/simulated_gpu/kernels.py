"""Operators that only CUDA has, written with those of a CPU."""

import torch
import torch.nn.attention.varlen

aten = torch.ops.aten


def lstm_cell(input_gates, hidden_gates, cell, input_bias=None, hidden_bias=None):
    assert input_gates.dtype == hidden_gates.dtype == cell.dtype
    gates = (input_gates + hidden_gates).float()
    if input_bias is not None:
        gates = gates + input_bias.float() + hidden_bias.float()
    i, f, c, o = gates.chunk(4, 1)
    i, f, c, o = i.sigmoid(), f.sigmoid(), c.tanh(), o.sigmoid()
    new = f * cell + i * c
    return tuple(t.to(cell.dtype) for t in (o * new.tanh(), new, torch.cat([i, f, c, o], 1)))


def lstm_cell_backward(output_grad, cell_grad, cell, new, gates, has_bias):
    i, f, c, o = gates.float().chunk(4, 1)
    squashed = new.float().tanh()
    output_grad = torch.zeros_like(squashed) if output_grad is None else output_grad.float()
    total = output_grad * o * (1 - squashed**2) + (0 if cell_grad is None else cell_grad)
    parts = [
        total * c * i * (1 - i),
        total * cell * f * (1 - f),
        total * i * (1 - c * c),
        output_grad * squashed * o * (1 - o),
    ]
    grads = torch.cat(parts, 1)
    return tuple(t.to(cell.dtype) for t in (grads, total * f, grads.sum(0)))


def _each_sequence(q, k, v, q_offsets, k_offsets):
    """Yield each one's queries, keys and values as `[heads, tokens, head_dim]`."""
    lengths = [offsets.diff().tolist() for offsets in (q_offsets, k_offsets, k_offsets)]
    parts = (x.float().transpose(0, 1).split(n, 1) for x, n in zip((q, k, v), lengths, strict=True))
    return zip(*parts, strict=True)


def _weights(q, k, causal):
    scores = q @ k.mT * q.shape[-1] ** -0.5
    if causal:
        scores += torch.full_like(scores, -torch.inf).triu(1)
    return scores.softmax(2)


def _joined(parts, dtype):
    return torch.cat(parts, 1).transpose(0, 1).to(dtype).contiguous()


def flash_attention(q, k, v, q_offsets, k_offsets, longest_q, longest_k, causal=False, *_):
    """It checks what the real kernel demands of types, strides and offsets."""
    assert q.dtype == k.dtype == v.dtype and q.dtype in (torch.float16, torch.bfloat16)
    assert q_offsets.dtype == k_offsets.dtype == torch.int32
    assert len(q_offsets) == len(k_offsets) <= 65536
    assert q.stride(-1) == k.stride(-1) == v.stride(-1) == 1
    assert q_offsets[-1] == len(q) and k_offsets[-1] == len(k)
    assert longest_q >= q_offsets.diff().max() and longest_k >= k_offsets.diff().max()
    sequences = _each_sequence(q, k, v, q_offsets, k_offsets)
    mixed = _joined([_weights(a, b, causal) @ c for a, b, c in sequences], q.dtype)
    return mixed, torch.zeros(q.shape[1], len(q)), torch.zeros(2, dtype=torch.uint64)


def flash_attention_backward(grad, q, k, v, out, lse, q_offsets, k_offsets, _q, _k, causal, *_):
    grads = grad.float().transpose(0, 1).split(q_offsets.diff().tolist(), 1)
    results = []
    for g, (a, b, c) in zip(grads, _each_sequence(q, k, v, q_offsets, k_offsets), strict=True):
        weights, for_weights = _weights(a, b, causal), g @ c.mT
        centred = for_weights - (weights * for_weights).sum(2, keepdim=True)
        for_scores = weights * centred * q.shape[-1] ** -0.5
        results.append((for_scores @ b, for_scores.mT @ a, weights.mT @ g))
    return tuple(_joined(parts, q.dtype) for parts in zip(*results, strict=True))


KERNELS = {
    aten._conj.default: torch.conj_physical,  # a lazy conjugate would be lost in the wrapper
    aten._thnn_fused_lstm_cell.default: lstm_cell,
    aten._thnn_fused_lstm_cell_backward_impl.default: lstm_cell_backward,
    torch.ops.torch_attn._varlen_attn.default: flash_attention,
    torch.ops.torch_attn._varlen_attn_backward.default: flash_attention_backward,
}
for name in ("_use_cudnn_ctc_loss", "_use_miopen_ctc_loss"):
    for overload in getattr(aten, name).overloads() if hasattr(aten, name) else ():
        KERNELS[getattr(getattr(aten, name), overload)] = lambda *_: False
for op in (aten._softmax.default, aten._log_softmax.default):  # CUDA's half-to-float form
    KERNELS[op] = lambda x, dim, widen, op=op: op(x.float() if widen else x, dim, False)
for op in (aten._softmax_backward_data.default, aten._log_softmax_backward_data.default):
    KERNELS[op] = lambda grad, y, dim, dtype, op=op: op(grad, y, dim, grad.dtype).to(dtype)
