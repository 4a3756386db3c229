"""Where the public files are, and their hashes."""

from pathlib import Path

from seqtrain.data.download import fetch

_RAW = "https://raw.githubusercontent.com"
ORIGINS = {
    "multi30k": f"{_RAW}/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a",
    "cmudict-0.7b": f"{_RAW}/bkumardevan07/Transformer-Grapheme-to-Phoneme-Conversion"
    "/b0087c17d9161e2b666adf4e945c966c4390b325/CMU_DATA",
    "sigmorphon2020": f"{_RAW}/sigmorphon/2020/3d9bb3658b6a964ccd127e2a6781665262516bf6",
}


def published(name: str) -> Path:
    """Fetch a file by its path in a mirror folder."""
    lines = Path(__file__).with_name("SHA256SUMS").read_text().splitlines()
    hashes = {path: sha256 for sha256, path in map(str.split, lines)}
    folder, _, rest = name.partition("/")
    return fetch(f"{ORIGINS[folder]}/{rest}", name, hashes[name])
