"""Scripts that do not put spaces between their words."""

import re
from collections.abc import Sequence

_HAN = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
# Thai, Lao, Tibetan, Burmese, Khmer, the Tai scripts, Balinese, kana, Yi and Javanese.
_OTHERS = (
    "\u0e00-\u109f\u1780-\u17ff\u1950-\u19df\u1a20-\u1aaf\u1b00-\u1b7f\u3040-\u30ff\ua000-\ua48f"
    "\ua980-\ua9df\uff66-\uff9f"
)
UNSPACED = _HAN + _OTHERS
_LEAST_SHARE = 0.05  # of all words, where each of these characters counts as one
_SEGMENTED = 0.12  # spaces for each character, above which a tool has already split the words


def tokenizer_for(texts: Sequence[str]) -> str:
    """sacreBLEU's tokenizer for these texts. `zh` also splits spaced scripts into words."""
    text = "\n".join(line for line in texts if not line.isascii())
    han, others = (len(text) - len(re.sub(f"[{s}]+", "", text)) for s in (_HAN, _OTHERS))
    if not han + others:
        return "13a"
    spaces = len(re.findall(f"[{UNSPACED}] (?=[{UNSPACED}])", text))
    words = sum(len(line.split()) for line in texts)
    if han + others < _LEAST_SHARE * words or spaces > _SEGMENTED * (han + others):
        return "13a"
    return "char" if others > 0.1 * han else "zh"
