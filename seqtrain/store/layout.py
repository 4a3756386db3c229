"""The names of what lies in a run folder and in a model folder."""

from pathlib import Path

CONFIG = "config.yaml"
WEIGHTS = "model.safetensors"
OPTIMIZER = "optimizer.safetensors"
PLUG_INS = "plug-ins.safetensors"  # the states of callbacks, and of an optimizer of the user's
STATE = "state.json"
METRICS = "metrics.jsonl"
BEST = "best.json"
REPORT = "data_report.json"
GLOSSARY = "stored-glossary.jsonl"
CONVENTIONS = "conventions.json"
CONFIDENCE = "confidence.json"
EXPORTED_WEIGHTS = "model.bin"  # CTranslate2's
SPECIAL_TOKENS = "special-tokens.json"
STAGES = "stages"  # the runs that have led up to this one
PLAIN = "plain"  # the first of them
FROZEN = "frozen"  # in a checkpoint's record: the hash of the weights that it leaves out
ENTRIES = (
    CONFIG, "train.log", METRICS, REPORT, "tensorboard", "checkpoints",
    "model", "vocab", "outputs", "profile",
)  # fmt: skip


def part_of(name: str, rank: int, ranks: int) -> str:
    """The file in which one rank keeps its rows of a checkpoint's sharded tensors."""
    return name.replace(".", f".part-{rank + 1:04d}-of-{ranks:04d}.")


def parts_of(path: Path) -> list[Path]:
    """A file of tensors itself, or else its parts in order."""
    parts = [] if path.exists() else sorted(path.parent.glob(f"{path.stem}.part-*{path.suffix}"))
    return parts or [path]
