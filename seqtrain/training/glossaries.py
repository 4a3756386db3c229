"""Keep a run's glossary with it, so that its model depends on the terms and not on their file."""

from pathlib import Path

from seqtrain.config.schema import Config
from seqtrain.config.stored import with_stored_glossary
from seqtrain.errors import UserError
from seqtrain.store.files import as_json, write_text
from seqtrain.store.layout import GLOSSARY
from seqtrain.store.run_folder import RunFolder
from seqtrain.text.glossary import Glossary
from seqtrain.text.glossary_file import read_glossary


def glossary_of(config: Config) -> Glossary | None:
    path = config.decode.glossary
    return read_glossary(path, config.data.format(), config.data.languages) if path else None


def terms_of(config: Config) -> dict[str, str]:
    glossary = glossary_of(config)
    return glossary.terms if glossary else {}


def store_glossary(config: Config, folder: Path) -> None:
    if config.decode.glossary and not (folder / GLOSSARY).exists():
        rows = ({"source": source, "target": target} for source, target in terms_of(config).items())
        write_text(folder / GLOSSARY, "".join(f"{as_json(row)}\n" for row in rows))


def require_same_glossary(config: Config, folder: RunFolder) -> None:
    """Other terms would change the scores by which the best model is chosen."""
    path = config.decode.glossary
    stored = with_stored_glossary(config, folder.path)
    if path and Path(path).exists() and terms_of(config) != terms_of(stored):
        raise UserError(
            f"decode.glossary: {path} no longer has the terms that {folder.path} began with. Go on "
            f"with decode.glossary={folder / GLOSSARY}, and give the new terms to predict."
        )
