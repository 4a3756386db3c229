"""The ways to put into an output what the search has left out. The model chooses among them."""

import regex

from seqtrain.data.transforms.lexicon import WORD
from seqtrain.data.transforms.markers import PLACEHOLDERS
from seqtrain.text.glossary import times_used
from seqtrain.text.segments import Segment
from seqtrain.text.spans import is_bound_by_order

_MOST_PLACES = 60  # nearest to the place in the source
_UNIT = regex.compile(rf"{WORD.pattern}|[{PLACEHOLDERS}]")


def _nearest(places: list[int], share: float, output: str) -> list[int]:
    return sorted(places, key=lambda place: abs(place - share * len(output)))[:_MOST_PLACES]


def with_item(segment: Segment, output: str, placeholder: str) -> list[str]:
    """It goes before or after a word, and between the items that it has to stay between."""
    low = 0
    high = len(output)
    if is_bound_by_order(segment.items[placeholder]):
        bound = [p for p, item in segment.items.items() if is_bound_by_order(item) and p in output]
        low = max((output.index(p) + 1 for p in bound if p < placeholder), default=low)
        high = min((output.index(p) for p in bound if p > placeholder), default=high)
    there = segment.source.index(placeholder)
    before = " " if segment.source[:there][-1:] in (" ", "") else ""
    after = " " if segment.source[there + 1 : there + 2] in (" ", "") else ""
    edges = {low, high, *(edge for unit in _UNIT.finditer(output) for edge in unit.span())}
    places = [edge for edge in sorted(edges) if low <= edge <= high]
    outputs = []
    for place in _nearest(places, there / len(segment.source), output):
        left, right = output[:place], output[place:]
        space_before = before if left and not left.endswith(" ") else ""
        space_after = after if right[:1].isalnum() else ""
        outputs.append(left + space_before + placeholder + space_after + right)
    return list(dict.fromkeys(outputs))


def with_term(segment: Segment, output: str, term: str) -> list[str]:
    """It takes the place of a word, or goes before one. No other term may be lost."""
    words = {word.start(): word.end() for word in WORD.finditer(output)}
    share = segment.source.find(term) / len(segment.source)
    outputs = [f"{output} {term}".lstrip()]
    for start in _nearest(list(words), share, output):
        outputs.append(output[:start] + term + output[words[start] :])
        outputs.append(f"{output[:start]}{term} {output[start:]}")
    needed = {t: min(segment.terms.count(t), times_used(t, output)) for t in segment.terms}
    needed[term] += 1
    fitting = [o for o in outputs if all(times_used(t, o) >= n for t, n in needed.items())]
    return fitting or outputs[:1]
