"""The formats that can be translated, by their endings."""

from collections.abc import Callable
from pathlib import Path

from seqtrain.documents import html, markdown, messages, po, tables, text, xliff
from seqtrain.documents.units import Job
from seqtrain.errors import UserError

Translate = Callable[[Job], bytes]
FORMATS: dict[str, Translate] = {
    **dict.fromkeys((".po", ".pot"), po.translate),
    **dict.fromkeys((".xlf", ".xliff"), xliff.translate),
    **dict.fromkeys((".csv", ".tsv"), tables.translate_text),
    ".xlsx": tables.translate_workbook,
    **dict.fromkeys((".json", ".arb"), messages.translate),
    **dict.fromkeys((".md", ".markdown"), markdown.translate),
    **dict.fromkeys((".html", ".htm"), html.translate),
    ".txt": text.translate,
}


def format_of(path: Path) -> Translate:
    if path.suffix.lower() not in FORMATS:
        raise UserError(
            f"{path}: seqtrain translate cannot write {path.suffix or 'such'} files. It "
            f"takes {', '.join(FORMATS)}. For one text a line, use seqtrain predict."
        )
    return FORMATS[path.suffix.lower()]
