"""Bring what was stored earlier into today's format, as it is read.

Each format has two layouts, of which the later added keys. Each key that a file lacks gets the
value that says what its run did, whatever the default is today. Weights and vocabularies are
unchanged.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from seqtrain.keys import Keys
from seqtrain.store.cache import digest, fingerprint
from seqtrain.store.files import DamagedError, read_json
from seqtrain.store.layout import CONFIG, FROZEN, REPORT, WEIGHTS

_TRANSFORMS = ("join", "punctuation", "lower", "title", "upper", "typos", "copy", "hints", "stems")
_TEACHER = {"teacher": None, "teacher_outputs": True, "teacher_weight": 0.0, "source_only": None}
_ADDED: dict[str, dict[str, Any]] = {  # by section, or by kind
    "run": {"loggers": [], "code_may_change": False, "profile": False},
    **{kind: {"cuda_graphs": False} for kind in ("ddp", "fsdp")},
    "data": {
        "features": [],
        "force_encoding": False,
        "sheet": None,
        "audio_dir": None,
        "source_language": None,
        "target_language": None,
        "allow": ["slips", "languages", "sheets", "paragraphs"],
    },
    "augment": dict.fromkeys(_TRANSFORMS, 0.0),
    "decode": {
        "extra_length": 10,
        "control_characters": "auto",
        "protect_patterns": [],
        "glossary": None,
        "min_length": None,
        **dict.fromkeys(("split_sentences", "protect", "fold_capitals", "copy_unknown"), False),
    },
    "transformer": {
        "activation": "relu",
        "ffn_bias": False,
        "norm": "layer",
        "norm_position": "pre",
        "positions": "rotary",
        "max_positions": 1024,
        "tie_embeddings": True,
        "init": "mimetic",
    },
    **{kind: {"lr_factors": [], "eps": 1e-8} for kind in ("adamw", "muon")},
    "sgd": {"lr_factors": []},
    **{kind: {"min_lr": 0.0} for kind in ("linear", "cosine", "inverse_sqrt")},
    "pretrained": {
        **dict.fromkeys(("source_language", "target_language", "revision")),
        "dtype": "float32",
        "template_arguments": {},
        "new_languages": {},
    },
    "whisper": {"revision": None, "dtype": "float32", "learn_silence": False},
    "seq2seq": {"consistency": 0.0, **_TEACHER},
}
_ADDED_IN_FORMAT_2: dict[str, dict[str, Any]] = {
    "data": {"monolingual": None},
    "augment": {"shuffle": 0.0},
    "train": {"in_stages": False, "until_plateau": False},
}
_SECTIONS = ("run", "data", "augment", "decode", "model", "task", "optim", "schedule", "parallel")
_OF_VALIDATIONS = (
    "best", "best_update", "maximizes", "before", "after", "lowest_loss", "last_loss",
    "capped_share", "diverged",
)  # fmt: skip
_MAXIMIZED = ("accuracy", "bleu", "chrf", "spearman")


def config_from_format_1(tree: dict[str, Any], folder: Path) -> None:
    """Change the content of a config.yaml in place."""
    for name in _SECTIONS:
        section = tree.get(name, {})
        tree[name] = _ADDED.get(section.get("kind", name), {}) | section
    data, model, task, decode = (tree[name] for name in ("data", "model", "task", "decode"))

    if decode["control_characters"] == "auto":  # the first layout, whose search was not yet right
        decode.update(control_characters="\t\n\r", stopping="early")
    if model.get("kind") == "whisper" and "decode.max_input_length" in tree.get("chosen", ()):
        decode["max_input_length"] = 60_000  # it used to cut a recording after 30 seconds
    if model.get("kind") == "conformer":
        model["spec_augment"] = model["dropout"] != 0
        if "_target_" in task and "varies" not in tree:  # its CTC head has never been trained
            model["ctc_weight"] = 0.0
    # A dropout of 0 used to switch off all that varies an example.
    overruled = tree["overruled"] = {}
    if not tree.pop("varies", "_target_" in model or model.get("dropout") != 0):
        if "audio" in data["sources"]:
            overruled["data.speeds"] = data["speeds"]
            data["speeds"] = []
        if tree["vocab"].get("sampling"):
            overruled["vocab.sampling"] = tree["vocab"]["sampling"]
            tree["vocab"]["sampling"] = None
    if data["block_size"]:
        kept = {name: value for name, value in task.items() if name not in _ADDED["seq2seq"]}
        tree["task"] = kept | ({"kind": "language_model"} if "kind" in task else {})
    if "kind" in task and "metrics" in task:
        tree["task"]["rouge_stemming"] = False
    for corpus in data["corpora"].values():
        corpus["synthetic"] = False  # so that the same examples are held out
    defaults = {"too_long": "truncate", "split_sentences": False}  # which are now chosen
    tree["chosen"] += [f"decode.{name}" for name in defaults if decode[name] == defaults[name]]
    tree.pop("has_baseline", None)
    tree.update(code={}, header=None)
    tree["usual_length"] = tree.get("usual_length") or _usual_length(tree, folder)


def complete_format_2(tree: dict[str, Any]) -> None:
    for name, added in _ADDED_IN_FORMAT_2.items():
        tree[name] = added | tree[name]


def _usual_length(tree: dict[str, Any], folder: Path) -> int | None:
    """The run's report has it. A model that has left its run has only the limit of training."""
    data = tree["data"]
    name, *others = data["sources"]
    is_text = name != "audio" and not (others or data["lists"] or data["block_size"])
    if not is_text or tree["task"].get("kind", "seq2seq") != "seq2seq":
        return None
    for run in (folder, folder.parent):
        with suppress(DamagedError, KeyError, TypeError):
            report = read_json(run / REPORT)["splits"]
            return int(report["train"]["fields"][name]["lengths"]["p99"])
    return int(data["max_length"].get(name, 256))


def teacher_in_format_1(folders: Sequence[Path]) -> str:
    """The fingerprint that a student has stored, which took in the teacher's whole config."""
    return digest([fingerprint(folder / name) for folder in folders for name in (CONFIG, WEIGHTS)])


def checkpoint_from_format_1(record: dict[str, Any], keys: Keys, test_data: str | None) -> None:
    """Change the content of a state.json in place. `keys` and `test_data` are its run's."""
    record.setdefault(FROZEN, None)
    state = record["state"]
    state.setdefault("maximizes", keys["train.best_by"].rpartition("/")[2] in _MAXIMIZED)
    state.setdefault("tested", test_data if state["finished_under"] else None)
    state["validations"] = {
        "without_gain": state.pop("validations_without_gain"),
        "first": state.pop("first_validation", {}),
        **{name: state.pop(name) for name in _OF_VALIDATIONS if name in state},
    }
