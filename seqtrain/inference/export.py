"""Write a trained model in another library's format. The model's config knows how."""

from pathlib import Path

from seqtrain.folders.kinds import require_empty
from seqtrain.inference.loading import Loaded
from seqtrain.models.config import Exported
from seqtrain.run.limits import input_limits
from seqtrain.storage import staged


def export(loaded: Loaded, format: str, folder: Path, *, int8: bool) -> str:
    """Return a program that uses the export."""
    require_empty(folder)
    config, vocabulary = loaded.config, loaded.vocabulary
    exported = Exported(
        loaded.model, config, vocabulary, input_limits(config, vocabulary), folder, int8
    )
    with staged(folder) as partial:
        partial.mkdir()
        return config.model.export(format, exported, partial)
