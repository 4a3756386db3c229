"""Lay one config's values over those before it.

Unlike in Hydra's merge, a section that changes its kind loses the keys that the new kind lacks.
"""

from dataclasses import fields

from seqtrain.config.plugin import config_class, key_names
from seqtrain.config.schema import KINDS, PLUGGABLE
from seqtrain.config.tree import Tree, hint_of, put, section_type


def lay_over(tree: Tree, values: Tree) -> None:
    """`values` has full keys, such as `optim.lr`. An unknown one is refused."""
    rest = dict(values)
    for section in KINDS:
        kind = rest.pop(f"{section}.kind", None)
        if section in PLUGGABLE and f"{section}._target_" in rest:
            _plug_in(tree, section, str(rest.pop(f"{section}._target_")))
        elif kind is not None:
            _change_kind(tree, section, kind)
    for key, value in rest.items():
        hint_of(key, tree)
        put(tree, key, value)


def _change_kind(tree: Tree, section: str, kind: str) -> None:
    before = tree.get(section) or {}
    known = set() if "_target_" in before else key_names(section_type(section, {"kind": kind}))
    tree[section] = {"kind": kind} | {name: v for name, v in before.items() if name in known}


def _plug_in(tree: Tree, section: str, target: str) -> None:
    """The user's class keeps those keys of the component before it that its `Config` has too."""
    before = tree.get(section) or {}
    if before.get("_target_") != target:
        schema = config_class(section, target)
        automatic = {field.name: "auto" for field in fields(schema) if field.default == "auto"}
        kept = {name: value for name, value in before.items() if name in key_names(schema)}
        tree[section] = {"_target_": target, **automatic, **kept}
