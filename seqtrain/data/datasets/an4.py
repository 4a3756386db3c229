"""AN4: people spelling names, addresses and numbers."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

from seqtrain.data.datasets.origins import Archive
from seqtrain.data.datasets.rows import write_rows
from seqtrain.errors import import_extra

TERMS = "Carnegie Mellon University; BSD-style licence"
_CONTENT = "e04deb526537919a3374b137639d8415bd54d97b14dba5c5c9574888711b5e5b"
_HELD_OUT = 100  # the first of the sorted training utterances, as in ESPnet


def convert(_: str, folder: Path) -> None:
    soundfile = import_extra("soundfile", "reading audio", "speech")
    archive = Archive("an4")
    splits: dict[str, list[tuple[str, str]]] = {"train": [], "test": []}

    def contents() -> Iterator[bytes]:
        """The samples count and not their files, so a copy may be in FLAC."""
        for split, rows in splits.items():
            names, texts = (
                archive.files[f"etc/an4_{split}.{ending}"].decode().splitlines()
                for ending in ("fileids", "transcription")
            )
            for name, text in sorted(zip(names, texts, strict=True)):
                ending = "wav" if f"wav/{name}.wav" in archive.files else "flac"
                audio = archive.files[f"wav/{name}.{ending}"]
                path = f"wav/{Path(name).name}.{ending}"
                (folder / path).write_bytes(audio)
                rows.append((path, re.sub(r"</?s>|\(.*\)", "", text).strip()))
                yield text.encode() + soundfile.read(io.BytesIO(audio), dtype="int16")[0].tobytes()

    (folder / "wav").mkdir()
    archive.verify(contents(), _CONTENT)
    splits["valid"] = splits["train"][:_HELD_OUT]
    splits["train"] = splits["train"][_HELD_OUT:]
    write_rows(folder, splits, ("audio", "target"))
