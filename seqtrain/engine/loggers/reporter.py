"""Record a run: metrics.jsonl, the TensorBoard curves that mirror it, the log and the outputs."""

import html
import json
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from seqtrain.engine.evaluation import Evaluation
from seqtrain.engine.state import State
from seqtrain.progress import log, printable
from seqtrain.run_folder import RunFolder
from seqtrain.storage import one_line, write_text

_SAMPLES = 5
_NOT_CURVES = ("split", "set", "update")
_NOT_LOGGED = (*_NOT_CURVES, "epoch", "examples", "target_tokens", "seconds", "bleu_signature")


def as_json(row: Mapping[str, Any]) -> str:
    """JSON has no word for a number that is not finite, so such a number becomes null."""
    odd = [
        key for key, value in row.items() if isinstance(value, float) and not math.isfinite(value)
    ]
    return json.dumps({**row, **dict.fromkeys(odd)}, ensure_ascii=False)


def as_text(text: str) -> str:
    """TensorBoard renders Markdown and HTML, but leaves this alone."""
    return "<pre>" + html.escape(printable(text)).replace("\n", "&#10;") + "</pre>"


class Reporter:
    """Only rank 0 has one. It starts by forgetting whatever came after `state`."""

    def __init__(
        self, folder: RunFolder, state: State, hyperparameters: Mapping[str, Any], best_by: str
    ) -> None:
        from torch.utils.tensorboard import SummaryWriter
        from torch.utils.tensorboard.summary import hparams

        self.folder = folder
        self._metrics = (folder / "metrics.jsonl").open("ab")
        self._metrics.truncate(min(state.metrics_bytes, self._metrics.tell()))
        self._metrics.seek(0, os.SEEK_END)
        self._board: Any = SummaryWriter(
            str(folder / "tensorboard"), purge_step=state.update + 1, flush_secs=10
        )
        # `add_hparams` would also plot a made-up value of the metric.
        scalars = {
            key: v if isinstance(v, int | float) else str(v) for key, v in hyperparameters.items()
        }
        events: Any = self._board.file_writer
        for summary in hparams(scalars, {f"valid/{best_by}": 0}):
            events.add_summary(summary)

    def row(
        self, split: str, state: State, values: Mapping[str, Any], name: str | None = None
    ) -> None:
        named = {"set": name} if name else {}
        row = {"split": split, **named, "update": state.update, "epoch": state.epoch, **values}
        self._metrics.write(as_json(row).encode() + b"\n")
        self._metrics.flush()
        label = f"{split}/{name}" if name else split
        for key, value in row.items():
            if key not in _NOT_CURVES and not isinstance(value, str):
                self._board.add_scalar(f"{label}/{key}", value, state.update)
        shown = (
            f"{key} {_number(value)}"
            for key, value in values.items()
            if key not in _NOT_LOGGED and (value or key not in ("skipped", "capped"))
        )
        log.info("%s, update %d, epoch %d: %s", label, state.update, state.epoch, ", ".join(shown))

    def evaluation(self, split: str, state: State, result: Evaluation, name: str | None) -> None:
        self.row(split, state, result.metrics, name)
        if all(output is None for output in result.outputs):
            return
        label = f"{split}.{name}" if name else split
        lines = (one_line(str(output)) + "\n" for output in result.outputs)
        write_text(self.folder / "outputs" / f"{label}.txt", "".join(lines))
        every = -(-len(result.outputs) // _SAMPLES)
        samples = (
            "\n".join(
                f"{field}: {text[:500]}" for field, text in {**texts, "output": str(output)}.items()
            )
            for texts, output in zip(result.texts[::every], result.outputs[::every], strict=True)
        )
        self._board.add_text(f"{label}/samples", as_text("\n\n".join(samples)), state.update)

    def sync(self) -> int:
        """Put all that has been recorded on the disk, and return the size of metrics.jsonl."""
        self._board.flush()
        os.fsync(self._metrics.fileno())
        return self._metrics.tell()

    def close(self) -> None:
        for stream in (self._metrics, self._board):
            with suppress(OSError):
                stream.close()


def _number(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= value < 1e9 else f"{value:.4g}"
    return str(value)
