"""Train and decode a plain module, which takes padded ids and returns logits."""

import inspect

import torch
from torch import Tensor, nn

from seqtrain.errors import UserError
from seqtrain.models.encoder_decoder import EncoderDecoder
from seqtrain.nn.dropout import uncounted
from seqtrain.nn.packed import Packed
from seqtrain.nn.padded_dropout import keyed_dropout


class PaddedModel(EncoderDecoder):
    """A module that takes no `source_mask` could not tell padding from tokens, so it gets none.

    It is then called once for each length of source. Padding at the end of a target does no harm,
    since no token may see later ones.
    """

    adapts_network = True
    padding = 1.5

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        signature = inspect.signature(network.forward)
        self._masks = [n for n in ("source_mask", "target_mask") if n in signature.parameters]
        try:
            signature.bind("source", "target", **dict.fromkeys(self._masks))
        except TypeError as error:
            raise UserError(
                f"{type(network).__name__}.forward has to take the ids of the sources and of the "
                f"targets, and may take source_mask and target_mask: {error}."
            ) from None

    def forward(self, source: Packed, target: Packed) -> Tensor:
        lengths = source.layout.lengths.cpu()
        if "source_mask" in self._masks:
            return self._logits(source, target, torch.arange(len(lengths)))
        groups = [(lengths == length).nonzero()[:, 0] for length in lengths.unique()]
        parts = []
        for rows in groups[1:]:
            with uncounted():
                parts.append(self._logits(source, target, rows))
        logits = torch.cat([self._logits(source, target, groups[0]), *parts])
        return logits[torch.cat(groups).argsort().to(logits.device)]

    def _logits(self, source: Packed, target: Packed, rows: Tensor) -> Tensor:
        seeds = target.layout.seeds
        device = source.ids.device
        # In evaluation too: it keeps torch's layers off their fused path, which autocast breaks.
        dropout = keyed_dropout(rows.numpy() if seeds is None else seeds[rows.numpy()], device)
        rows = rows.to(device)
        longest = int(source.layout.lengths[rows].max())
        masks = {
            "source_mask": source.layout.mask[rows, :longest],
            "target_mask": target.layout.mask[rows],
        }
        ids = source.padded()[rows, :longest], target.padded()[rows]
        with dropout:
            return self.network(*ids, **{name: masks[name] for name in self._masks})
