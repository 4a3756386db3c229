"""What a run takes over from the model that it starts from, or from its teacher."""

from collections.abc import Collection
from pathlib import Path

from seqtrain.config.schema import Config
from seqtrain.config.stored import read_config
from seqtrain.config.tree import Tree, flatten, put, to_tree
from seqtrain.errors import UserError
from seqtrain.store.kinds import Kind, find_model, kind_of

# What a fine-tuning run decides for itself. The rest of these sections comes with the model.
_OWN_KEYS = (
    "model.dropout",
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


def inherit_from_start(tree: Tree, config: Config, typed: Tree) -> None:
    """Take the shape of the model and the kind of its vocabulary from `train.init_from`."""
    parent = to_tree(read_config(_origin(config), trust=set(config.imports())).config)
    mine = flatten(tree)
    for section in ("model", "vocab"):
        inherited = {k: v for k, v in parent[section].items() if f"{section}.{k}" not in _OWN_KEYS}
        for name, value in inherited.items():
            if typed.get(key := f"{section}.{name}", value) != value:
                raise UserError(
                    f"{key}={typed[key]} differs from the {value} of train.init_from, whose "
                    f"{section} is used as it is. Remove {key}."
                )
        own = {k: mine.get(f"{section}.{k}") for k in parent[section] if k not in inherited}
        if own.get("dropout", 0) in (None, "auto"):
            own["dropout"] = parent[section]["dropout"]
        tree[section] = inherited | {
            name: value for name, value in own.items() if value is not None
        }


def inherit_from_teacher(tree: Tree, config: Config, given: Collection[str]) -> None:
    """A student does its teacher's job, but for the keys and groups that the user has `given`."""
    folder = find_model(Path(config.task.teachers[0]), "task.teacher")
    teacher = read_config(folder, trust=set(config.imports())).config
    theirs, mine = to_tree(teacher), flatten(tree)
    values = {key: flatten(theirs)[key] for key in _TEACHERS_KEYS if key in flatten(theirs)}
    sections = []
    if not (config.data.has_own_training_files or config.data.dataset):
        sections.append("data")
    if "augment" not in given:
        sections.append("augment")
    else:
        del values["decode.protect"], values["decode.protect_patterns"]
    has_own = any(key.partition(".")[0] == "vocab" for key in given) or config.train.init_from
    if not (has_own or teacher.model.brings_vocabulary or config.model.brings_vocabulary):
        tree["vocab"] = theirs["vocab"] | {"path": str(folder), "extend": None}
    for section in sections:
        tree[section] = theirs[section]
        splits = [key for key in ("data.valid", "data.test") if config.data.splits[key].given]
        for key, value in mine.items():
            is_own = key in given or key.rpartition(".")[0] in splits
            if is_own and key.startswith(f"{section}."):
                put(tree, key, value)
    for key in values.keys() - set(given):
        put(tree, key, values[key])
