"""What a run takes over from the model that it starts from, or from its teacher."""

from collections.abc import Collection
from pathlib import Path

from seqtrain.config.plugins import named_code
from seqtrain.config.schema import Config
from seqtrain.config.stored import read_config
from seqtrain.config.tree import keys_of, to_config
from seqtrain.errors import UserError
from seqtrain.keys import Keys, inside, outside
from seqtrain.store.kinds import Kind, find_model, kind_of

# What a fine-tuning run decides for itself. The rest of these sections comes with the model.
_OWN_KEYS = (
    "model.dropout",
    "model.spec_augment",
    "vocab.path",
    "vocab.extend",
    "vocab.max_unknown_rate",
    "vocab.sampling",
)
# What a student has in common with its teacher, beside the data, the transforms and the vocabulary.
_TEACHERS_KEYS = (
    "task.metrics", "task.bleu_tokenizer", "task.merge_references", "train.best_by", "decode.tag",
    "decode.split_sentences", "decode.protect", "decode.protect_patterns", "decode.fold_capitals",
    "decode.copy_unknown",
)  # fmt: skip


def _origin(config: Config) -> Path:
    """Where the model's shape comes from. A run that has begun no longer needs its parent."""
    if config.run.dir and kind_of(Path(config.run.dir)) in (Kind.UNDER_WAY, Kind.FINISHED):
        return Path(config.run.dir)
    return find_model(Path(str(config.train.init_from)), "train.init_from")


def from_start(config: Config, typed: Keys) -> Config:
    """Take the shape of the model and the kind of its vocabulary from `train.init_from`."""
    keys = keys_of(config)
    parent = keys_of(read_config(_origin(config), trust=named_code(keys)).config)
    own = {key: keys.get(key) for key in _OWN_KEYS if key in parent}
    if own.get("model.spec_augment", True) is None:
        del own["model.spec_augment"]
    if own.get("model.dropout", 0) in (None, "auto"):
        del own["model.dropout"]
    for section in ("model", "vocab"):
        for key, value in inside(parent, section).items():
            if key not in _OWN_KEYS and typed.get(key, value) not in (value, "auto"):
                raise UserError(
                    f"{key}={typed[key]} differs from the {value} of train.init_from, whose "
                    f"{section} is used as it is. Remove {key}."
                )
        keys = outside(keys, section) | inside(parent, section)
    return to_config(keys | own)


def from_teacher(config: Config, given: Collection[str]) -> Config:
    """A student does its teacher's job, but for the keys and groups that the user has `given`."""
    assert config.distillation
    mine = keys = keys_of(config)
    folder = find_model(Path(config.distillation.teachers[0]), "task.teacher")
    teacher = read_config(folder, trust=named_code(mine)).config
    theirs = keys_of(teacher)
    shared = {key: theirs[key] for key in _TEACHERS_KEYS if key in theirs and key not in given}

    def taken_over(section: str) -> Keys:
        splits = [key for key in ("data.valid", "data.test") if config.data.splits[key].given]
        own = [k for k in inside(mine, section) if k in given or k.rpartition(".")[0] in splits]
        return outside(keys, section) | inside(theirs, section) | {key: mine[key] for key in own}

    if not (config.data.has_own_training_files or config.data.dataset):
        keys = taken_over("data")
    if "augment" in given:
        shared = {key: shared[key] for key in shared if not key.startswith("decode.protect")}
    else:
        keys = taken_over("augment")
    has_own = any(key.partition(".")[0] == "vocab" for key in given) or config.train.init_from
    if not (has_own or teacher.model.brings_vocabulary or config.model.brings_vocabulary):
        keys = outside(keys, "vocab") | inside(theirs, "vocab")
        keys |= {"vocab.path": str(folder), "vocab.extend": None}
    return to_config(keys | shared)
