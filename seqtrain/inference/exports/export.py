"""Write a trained model in another library's format. The model's config knows how."""

from pathlib import Path

from seqtrain.models.config import Exported
from seqtrain.progress import log
from seqtrain.store.files import staged
from seqtrain.store.kinds import require_empty
from seqtrain.training.limits import input_limits
from seqtrain.training.loading import Loaded


def export(loaded: Loaded, format: str, folder: Path, *, int8: bool) -> str:
    """Return a program that uses the export."""
    require_empty(folder)
    config, vocabulary = loaded.config, loaded.vocabulary
    exported = Exported(
        loaded.model, config, vocabulary, input_limits(config, vocabulary), folder, int8
    )
    with staged(folder) as partial:
        partial.mkdir()
        program = config.model.export(format, exported, partial)
    if not config.decode.steps:
        return program
    left_out = f"the steps around the model are left out: {', '.join(config.decode.steps)}"
    log.warning("%s. seqtrain.load and seqtrain predict have them.", left_out)
    return f"# Unlike in seqtrain predict, {left_out}.\n{program}"
