"""What a model hands on: to a run that starts from it, to a student, and to an export."""

from collections.abc import Collection
from functools import partial
from pathlib import Path

from seqtrain.config.checks import TAUGHT_BY
from seqtrain.config.options import with_defaults
from seqtrain.config.plugins import named_code, plug_in
from seqtrain.config.schema import Config
from seqtrain.config.stored import read_config, with_stored_glossary
from seqtrain.config.tree import keys_of, to_config
from seqtrain.data.config import LANGUAGE_KEYS
from seqtrain.errors import UserError
from seqtrain.keys import Keys, inside, outside, shown
from seqtrain.store.kinds import Kind, find_model, kind_of

# What a fine-tuning run decides for itself. The rest of these sections comes with the model.
_OWN_KEYS = (
    "model.dropout",
    "model.dtype",
    "model.spec_augment",
    "vocab.path",
    "vocab.extend",
    "vocab.max_unknown_rate",
    "vocab.sampling",
)
# What a student has in common with its teacher, beside its behaviour, data and vocabulary.
_TEACHERS_KEYS = (
    "task.metrics",
    "task.bleu_tokenizer",
    "task.rouge_stemming",
    "task.merge_references",
    "train.best_by",
)
# What each run measures in its own corpus.
MEASURED = ("max_length_ratio", "extra_length", "max_input_length", "control_characters")
# With another value of these, no weight would fit, or would mean what it did.
_FIXED = ("model.kind", "model.dim", "model.heads")
_SIZES = (*_FIXED, "model.ffn_dim", "model.encoder_layers", "model.decoder_layers")
_BEGUN = (Kind.UNDER_WAY, Kind.FINISHED)


def behaviour(config: Config) -> Keys:
    """A model's languages, its search, its steps on text, and the transforms that prepare those."""
    keys = keys_of(config)
    return {k: keys[k] for k in LANGUAGE_KEYS} | inside(keys, "augment") | inside(keys, "decode")


def _handed_on(model: Config, heir: Config, given: Collection[str]) -> Keys:
    """Its behaviour, where neither the user nor a recipe has chosen another.

    Languages and lengths follow once the data has been read, which may show others.
    """
    own = keys_of(heir)
    defaults = with_defaults({})
    is_same_job = heir.fields("evaluate") == model.fields("evaluate")
    if not is_same_job or heir.task.role != model.task.role:
        return {}
    keys = {
        key: value
        for key, value in behaviour(model).items()
        if key not in (*given, *LANGUAGE_KEYS, *(f"decode.{name}" for name in MEASURED))
        and own.get(key) in (defaults.get(key), "auto")
    }
    for step, transform in TAUGHT_BY.items():
        if not (own | keys)[f"augment.{transform}"]:
            keys.pop(f"decode.{step}", None)
    return keys


def _tags(model: Config, heir: Config, given: Collection[str], key: str) -> Keys:
    """A model that has always read a tag needs one before each source of the new corpora too."""
    tags = model.data.training_tags
    if None in tags or heir.model.brings_vocabulary:
        return {}
    names = [f"data.corpora.{name}" for name in heir.data.corpora] or ["data.train"]
    untagged = [name for name in names if not heir.data.splits[name].tag]
    chosen = heir.decode.tag if "decode.tag" in given else None
    tag = chosen or (tags[0] if len(set(tags)) == 1 else None)
    if untagged and not tag:
        raise UserError(
            f"set {untagged[0]}.tag to one of the tags of {key}: "
            f"{', '.join(sorted(set(map(str, tags))))}."
        )
    keys: Keys = {f"{name}.tag": tag for name in untagged}
    if not (untagged or chosen or heir.decode.tag in heir.data.training_tags):
        keys["decode.tag"] = None  # it was the choice among other corpora
    return keys


def _with_behaviour(config: Config, model: Config, given: Collection[str], key: str) -> Config:
    """A run that has begun keeps what it has stored."""
    if _has_begun(config):
        itself = read_config(Path(str(config.run.dir)), named_code(keys_of(config))).config
        return to_config(keys_of(config) | _handed_on(itself, config, given))
    config = to_config(keys_of(config) | _handed_on(model, config, given))
    return to_config(keys_of(config) | _tags(model, config, given, key))


def _has_begun(config: Config) -> bool:
    return bool(config.run.dir) and kind_of(Path(str(config.run.dir))) in _BEGUN


def _without_replaced_code(parent: Keys, heir: Keys, typed: Keys) -> Keys:
    """Code that the heir does without never runs, so it needs no trust."""
    for part in ("model.feed_forward", "model.attention"):
        key = f"{part}._target_"
        if key in typed and typed[key] != parent.get(key):
            parent = outside(parent, part)
    target = typed.get("model._target_")
    if target and parent.get("model._target_") not in (None, target):
        shape = inside(heir, "model") | plug_in(inside(parent, "model"), "model", target)
        parent = outside(parent, "model") | shape | {"model._target_": target}
    return parent


def _read_model(folder: Path, heirs_keys: Keys, typed: Keys) -> Config:
    """Where it has cut inputs or left them whole without being asked to, its heir decides anew."""
    edit = partial(_without_replaced_code, heir=heirs_keys, typed=typed)
    stored = read_config(folder, named_code(heirs_keys), edit)
    keys = keys_of(with_stored_glossary(stored.config, folder))
    losing = {"decode.too_long": "truncate", "decode.split_sentences": False}
    unasked = [key for key in losing if key in stored.record.chosen and keys[key] == losing[key]]
    return to_config(keys | dict.fromkeys(unasked, "auto"))


def _origin(config: Config) -> Path:
    """Where the model's shape comes from. A run that has begun no longer needs its parent."""
    if _has_begun(config):
        return Path(str(config.run.dir))
    return find_model(Path(str(config.train.init_from)), "train.init_from")


def from_start(config: Config, typed: Keys, given: Collection[str]) -> Config:
    """Take the shape, the behaviour and the kind of vocabulary of `train.init_from`."""
    keys = keys_of(config)
    model = _read_model(_origin(config), keys, typed)
    parent = keys_of(model)
    own = {key: keys.get(key) for key in _OWN_KEYS if key in parent}
    if own.get("model.spec_augment", True) is None:
        del own["model.spec_augment"]
    if own.get("model.dtype", "") is None:
        own["model.dtype"] = "auto"
    if own.get("model.dropout", 0) in (None, "auto"):
        del own["model.dropout"]
    changes = _changes(keys, parent, typed, given)
    for key, value in changes.items():
        if key in _FIXED or key.startswith("vocab.") or model.model.brings_vocabulary:
            section = key.partition(".")[0]
            raise UserError(
                f"{key}={value} differs from the {shown(parent.get(key))} of train.init_from, "
                f"whose {section} is used as it is. Remove {key}."
            )
    shape = inside(parent, "model")
    if target := changes.get("model._target_"):
        shape = inside(keys, "model") | plug_in(shape, "model", target)
        own = {
            key: value for key, value in own.items() if key in shape or key in inside(own, "vocab")
        }
    keys = outside(outside(keys, "model"), "vocab") | shape | inside(parent, "vocab")
    return _with_behaviour(to_config(keys | own | changes), model, given, "train.init_from")


def _changes(keys: Keys, parent: Keys, typed: Keys, given: Collection[str]) -> Keys:
    """What the user wants otherwise than in the starting model. A recipe's sizes yield to it."""
    in_files = [key for key in given if key.startswith("model.") and key not in _SIZES]
    asked = {key: keys.get(key) for key in in_files} | typed
    return {
        key: value
        for key, value in (inside(asked, "model") | inside(asked, "vocab")).items()
        if key not in _OWN_KEYS and value not in (parent.get(key), "auto")
        if key in typed
        or (key in keys and keys.get("model.kind") in (parent.get("model.kind"), None))
    }


def from_teacher(config: Config, given: Collection[str]) -> Config:
    """A student does its teacher's job, but for the keys that the user has `given`."""
    assert config.distillation
    mine = keys = keys_of(config)
    folder = find_model(Path(config.distillation.teachers[0]), "task.teacher")
    teacher = _read_model(folder, mine, {})
    theirs = keys_of(teacher)
    shared = {key: theirs[key] for key in _TEACHERS_KEYS if key in theirs and key not in given}

    def taken_over(section: str) -> Keys:
        splits = [key for key in ("data.valid", "data.test") if config.data.splits[key].given]
        own = [k for k in inside(mine, section) if k in given or k.rpartition(".")[0] in splits]
        return outside(keys, section) | inside(theirs, section) | {key: mine[key] for key in own}

    if not (config.data.has_own_training_files or config.data.dataset):
        keys = taken_over("data")
    has_own = any(key.startswith("vocab.") for key in given) or config.train.init_from
    if not (has_own or teacher.model.brings_vocabulary or config.model.brings_vocabulary):
        keys = outside(keys, "vocab") | inside(theirs, "vocab")
        keys |= {"vocab.path": str(folder), "vocab.extend": None}
    return _with_behaviour(to_config(keys | shared), teacher, given, "task.teacher")
