"""CMU Document Grounded Conversations: chats about the Wikipedia article on a film."""

import json
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from seqtrain.data.datasets.origins import Archive
from seqtrain.data.datasets.rows import write_rows
from seqtrain.data.strings import join_items

TERMS = "Zhou et al. 2018; no terms are stated"
_CONTENT = "5e170ff0c86a12193f53c49f85b7417e0f54d171910536dc0cf1affeb2c5daf9"
_TURNS = 3


def convert(_: str, folder: Path) -> None:
    """A conversation that several splits have stays in the test set, or else in validation."""
    archive = Archive("cmu_dog")
    wanted = re.compile(r"(Conversations/(train|valid|test)|WikiData)/[^/]*\.json")
    files = {name: archive.files[name] for name in sorted(archive.files) if wanted.fullmatch(name)}
    archive.verify(files.values(), _CONTENT)

    def read(prefix: str) -> Iterator[Any]:
        return (json.loads(content) for name, content in files.items() if name.startswith(prefix))

    articles = {
        article["wikiDocumentIdx"]: [_flat(article[str(section)]) for section in range(4)]
        for article in read("WikiData/")
    }
    seen: set[str] = set()

    def examples(split: str) -> Iterator[list[str]]:
        for conversation in read(f"Conversations/{split}/"):
            said = json.dumps([message["text"] for message in conversation["history"]])
            if said not in seen:
                seen.add(said)
                yield from _replies(conversation, articles[conversation["wikiDocumentIdx"]])

    splits = {split: examples(split) for split in ("test", "valid", "train")}
    write_rows(folder, splits, ("turns", "passages", "target"))


def _flat(part: Any) -> str:
    """The first section is a record. Its short facts come first, so that a cut spares them."""
    if isinstance(part, dict):
        return " ".join(sorted(map(_flat, part.values()), key=len))
    return " ".join(map(_flat, part) if isinstance(part, list) else str(part).split())


def _replies(conversation: Any, sections: list[str]) -> Iterator[list[str]]:
    """A turn is all that one person writes before the other does."""
    turns = []
    passages = []
    for _, group in groupby(conversation["history"], key=lambda message: message["uid"]):
        messages = list(group)
        turns.append(_flat([message["text"] for message in messages]))
        passages.append(sections[messages[-1]["docIdx"]])
        if len(turns) > 1:
            context = turns[-_TURNS - 1 : -1], passages[-_TURNS - 1 :]
            yield [*map(join_items, context), turns[-1]]
