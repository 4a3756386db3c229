"""The modules of sentence-transformers: check those of a published model, and write ours."""

import json
from pathlib import Path
from typing import Any

from seqtrain.errors import UserError
from seqtrain.vocab.hub import loading, optional_json

_MODULES = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
_POOLINGS = {"mean": "mean", "mean_tokens": "mean", "cls": "first", "cls_token": "first"}


def check_modules(name: str, pooling: str) -> None:
    """Refuse a model whose vectors would silently become other ones than it was trained for."""
    with loading(name, "model.name"):
        listed = optional_json(name, "modules.json") or []
        modules = {module["type"].rpartition(".")[2]: module["path"] for module in listed}
        settings: dict[str, Any] = {}
        if "Pooling" in modules:
            settings = optional_json(name, f"{modules['Pooling']}/config.json") or {}
    instead = "Choose another model, or a copy without modules.json to train its encoder alone."
    if others := [kind for kind in modules if kind not in _MODULES]:
        raise UserError(
            f"model.name: {name} has a {others[0]} module, which would be dropped. {instead}"
        )
    flags = [key.removeprefix("pooling_mode_") for key, on in settings.items() if on is True]
    named = settings.get("pooling_mode") or [flag for flag in flags if flag != "include_prompt"]
    own = named if isinstance(named, str) else " and ".join(named)
    if own and _POOLINGS.get(own) != pooling:
        advice = f"Set task.pooling={_POOLINGS[own]}." if own in _POOLINGS else instead
        raise UserError(
            f"model.name: {name} has a Pooling module by {own}, not {pooling}. {advice}"
        )


def write_modules(folder: Path, pooling: str, dim: int, longest: int) -> None:
    files = {
        "modules.json": [
            {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for n, (kind, path) in enumerate(_MODULES.items())
        ],
        "sentence_bert_config.json": {"max_seq_length": longest},
        "1_Pooling/config.json": {
            "word_embedding_dimension": dim,
            "pooling_mode_mean_tokens": pooling == "mean",
            "pooling_mode_cls_token": pooling != "mean",
        },
    }
    for path in _MODULES.values():
        (folder / path).mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=1))
