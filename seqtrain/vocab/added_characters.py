"""Add the characters that a pretrained tokenizer loses."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from seqtrain.vocab.hub import transformers_package


def lost_characters(texts: Sequence[str], round_trip: Callable[[str], str]) -> list[str]:
    """Commonest first. Those that come back in lower case are not lost, but normalised."""
    counts = Counter[str]()
    for text in texts:
        counts.update(text)
    commonest = sorted(counts, key=lambda char: (-counts[char], char))
    x = next((char for char in commonest if char.isalpha() and round_trip(char) == char), "a")
    return [
        char
        for char in commonest
        if round_trip(x + char + x) not in (x + char + x, x + char.lower() + x, f"{x} {char} {x}")
    ]


def with_characters(tokenizer: Any, characters: Sequence[str]) -> Any:
    """Return a tokenizer that has a token for each. It may be the same object, changed."""
    if hasattr(tokenizer, "backend_tokenizer") and not hasattr(tokenizer, "src_lang"):
        tokenizer = _keeping_spaces(tokenizer)
    added = transformers_package().AddedToken
    tokenizer.add_tokens([added(char, normalized=False) for char in characters])
    return tokenizer


def _keeping_spaces(tokenizer: Any) -> Any:
    """SentencePiece models start a new word after every added token, and merge runs of spaces.

    transformers builds that anew whenever it loads one of their classes, so the result has none.
    """
    pipeline = json.loads(tokenizer.backend_tokenizer.to_str())
    if "Metaspace" not in json.dumps(pipeline["pre_tokenizer"]):
        return tokenizer
    spaces = {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": "first"}
    pipeline["pre_tokenizer"] = pipeline["decoder"] = spaces
    steps = (pipeline["normalizer"] or {}).get("normalizers", [])
    steps[:] = [step for step in steps if step["type"] not in ("Replace", "Strip")]
    backend = type(tokenizer.backend_tokenizer).from_str(json.dumps(pipeline))
    return transformers_package().PreTrainedTokenizerFast(
        tokenizer_object=backend,
        model_input_names=tokenizer.model_input_names,
        extra_special_tokens=list(map(str, tokenizer.extra_special_tokens)),
        **tokenizer.special_tokens_map,
    )
