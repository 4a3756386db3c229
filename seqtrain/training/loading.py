"""Read a model folder, and join several models into an ensemble."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from torch import Tensor, nn

from seqtrain.config.checks import TAUGHT_BY
from seqtrain.config.schema import Config
from seqtrain.config.stored import read_config, with_stored_glossary
from seqtrain.config.tree import keys_of, to_config
from seqtrain.data.languages import agree, described
from seqtrain.distributed.devices import local_hardware
from seqtrain.errors import UserError, is_out_of_memory
from seqtrain.models.encoder_decoder import EncoderDecoder
from seqtrain.models.ensemble import Ensemble
from seqtrain.nn.weights import load_weights
from seqtrain.store.files import Folder
from seqtrain.store.kinds import find_model
from seqtrain.store.layout import FROZEN, STATE, WEIGHTS
from seqtrain.store.run_folder import read_checkpoint
from seqtrain.text.review import Confidence
from seqtrain.training import build
from seqtrain.training.trained import Trained, on_this_machine
from seqtrain.vocab.vocabulary import Vocabulary


@dataclass(frozen=True, kw_only=True)
class Loaded(Trained):
    model: nn.Module
    task_weights: dict[str, Tensor] = field(default_factory=dict)  # by their stored names

    def on_devices(self) -> list[nn.Module]:
        """One model for each of `parallel.devices`. Threads on a CPU share the same one."""
        hardware = local_hardware(self.config.parallel)
        if hardware.device_type == "cpu":
            return [self.model] * hardware.ranks
        copies = [self.model, *(copy.deepcopy(self.model) for _ in range(1, hardware.ranks))]
        try:
            return [model.to(f"cuda:{number}") for number, model in enumerate(copies)]
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise UserError(
                "the model does not fit in the GPU's memory. Set parallel.device=cpu."
            ) from None


def ensemble_of(members: Sequence[Loaded], folders: Sequence[Folder]) -> Loaded:
    """It has the search settings and confidence of the first, and the steps on text of them all."""
    if len(members) == 1:
        return members[0]
    models = []
    for folder, member in zip(folders, members, strict=True):
        if member.vocabulary.digests != members[0].vocabulary.digests:
            raise UserError(
                f"{folder} has another vocabulary than {folders[0]}. Train the members of an "
                f"ensemble with vocab.path={folders[0]}."
            )
        config = member.config
        reads_text = all(kind.is_text for kind in config.fields("predict").inputs.values())
        if not (
            reads_text and config.task.writes_text and isinstance(member.model, EncoderDecoder)
        ):
            raise UserError(f"{folder} is not a text-to-text model, so it cannot join an ensemble.")
        if not agree(config.data.languages, members[0].config.data.languages):
            raise UserError(
                f"{folder} is {described(config.data.languages)}, and {folders[0]} is "
                f"{described(members[0].config.data.languages)}, so they cannot be an ensemble."
            )
        models.append(member.model)
    config = _with_all_steps([member.config for member in members], folders)
    everywhere = tuple(folder for member in members for folder in member.folders)
    return replace(members[0], config=config, model=Ensemble(models), folders=everywhere)


def _with_all_steps(configs: Sequence[Config], folders: Sequence[Folder]) -> Config:
    keys = [keys_of(config) for config in configs]
    steps = {
        step: own[step]
        for config, own in zip(reversed(configs), reversed(keys), strict=True)
        for step in config.decode.steps
    }
    for folder, own in zip(folders, keys, strict=True):
        for step, transform in TAUGHT_BY.items():
            if f"decode.{step}" in steps and not own[f"augment.{transform}"]:
                raise UserError(
                    f"{folder} has not been trained for decode.{step}, which another member of the "
                    "ensemble has. Switch that off, or train the members alike."
                )
    patterns = dict.fromkeys(p for config in configs for p in config.decode.protect_patterns)
    return to_config(keys[0] | steps | {"decode.protect_patterns": list(patterns)})


def load_folder(path: Path, trust: bool | Collection[str]) -> Loaded:
    """`path` is a run, its model folder, or one of its checkpoints."""
    is_checkpoint = path.absolute().parent.name == "checkpoints" and (path / STATE).is_file()
    folder = path.absolute().parent.parent if is_checkpoint else find_model(path)
    stored = read_config(folder, trust)
    config = on_this_machine(with_stored_glossary(stored.config, folder))
    vocabulary = Vocabulary.load(folder / "vocab" if is_checkpoint else folder)
    vocabulary = vocabulary.trusting(config.vocab.code)
    files = _weights_of_checkpoint(path, folder) if is_checkpoint else [folder / WEIGHTS]
    model = build.build_model(config, vocabulary, files[0])
    task_weights = load_weights(model, *files)
    return Loaded(
        config=config,
        vocabulary=vocabulary,
        record=stored.record,
        folders=(folder,),
        confidence=Confidence.load(folder),
        model=model.eval(),
        task_weights=task_weights,
    )


def _weights_of_checkpoint(checkpoint: Path, run: Path) -> list[Path]:
    """The frozen weights that it leaves out are in the run's model."""
    has_frozen = read_checkpoint(checkpoint.absolute())[FROZEN]
    return [*([find_model(run) / WEIGHTS] if has_frozen else []), checkpoint / WEIGHTS]
