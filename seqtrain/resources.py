"""Find the folders that ship with seqtrain: inside the package in a wheel, else beside it."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent

CONF = _ROOT / "conf"
RECIPES = _ROOT / "recipes"
TOOLS = _ROOT / "tools"


def summaries(folder: Path, pattern: str) -> dict[str, str]:
    """The first line of each file's opening comment or docstring, by the file's name."""
    firsts = {p.stem: p.read_text("utf-8").partition("\n")[0] for p in sorted(folder.glob(pattern))}
    return {name: line.strip('#" ') for name, line in firsts.items()}
