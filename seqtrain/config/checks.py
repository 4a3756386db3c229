"""Refuse settings that contradict each other or would have no effect. Each section is asked."""

from collections.abc import Collection

from seqtrain.config.schema import Config
from seqtrain.errors import UserError


def check_config(config: Config) -> None:
    for section in config.sections:
        section.check(config)
    if config.data.block_size and not config.model.can_read_blocks:
        raise UserError("data.block_size needs a causal language model, as in +recipe=finetune_lm.")
    if config.decode.replace_unk:
        if not config.model.can_replace_unk or len(config.data.sources) > 1:
            raise UserError("decode.replace_unk needs model=lstm, and one source field.")
        if config.data.lists or not config.vocab.has_whole_symbols("target"):
            raise UserError(
                "decode.replace_unk needs targets in vocab=word or vocab=char, and no data.lists."
            )


def check_typed(config: Config, typed: Collection[str]) -> None:
    """A recipe may hold keys that do not apply, but what the user typed has to take effect."""
    for section in (config.model, config.task, *config.sections):
        for starts, when in section.idle_keys(config):
            for key in typed:
                if key.startswith(starts):
                    raise UserError(f"{key} has no effect {when}. Remove it.")
