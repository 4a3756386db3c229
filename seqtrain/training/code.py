"""Notice that a plug-in's code is not what a run began with."""

from collections.abc import Mapping

from seqtrain.components import code_fingerprint
from seqtrain.config.plugins import named_code
from seqtrain.config.schema import Config
from seqtrain.config.tree import keys_of


def code_fingerprints(config: Config) -> dict[str, str]:
    """By import path."""
    found = {name: code_fingerprint(name) for name in named_code(keys_of(config))}
    return {name: fingerprint for name, fingerprint in found.items() if fingerprint}


def changed_code(before: Mapping[str, str], config: Config) -> list[str]:
    now = code_fingerprints(config)
    return [name for name in now if before.get(name, now[name]) != now[name]]
