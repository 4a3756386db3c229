"""The language codes of multilingual models, each in the model's own spelling."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from seqtrain.errors import UserError, suggestion


def marked_languages(tokenizer: Any) -> list[str]:
    """The codes of a tokenizer that marks both sides, as in NLLB, mBART-50 and M2M100."""
    if not hasattr(tokenizer, "src_lang"):
        return []
    special = (t for t in tokenizer.all_special_tokens if re.fullmatch(r"[a-z]{2,3}_\w+", t))
    return list(getattr(tokenizer, "lang_code_to_id", None) or special)


def prompted_languages(pieces: Collection[str]) -> list[str]:
    """The targets of a Marian model that reads a token such as `>>deu<<` before the source."""
    return [piece[2:-2] for piece in pieces if re.fullmatch(r">>\w+<<", piece)]


def check_language(
    key: str, code: str | None, known: Collection[str], can_add: bool = False
) -> None:
    """Require a code that the model knows, or none if it knows none."""
    if code and not known:
        raise UserError(f"{key} has no effect: this model has no such language codes. Remove it.")
    if known and not code:
        some = ", ".join(sorted(known, key=lambda c: not c.startswith(("en", "de", "fr")))[:4])
        raise UserError(
            f"{key} is missing, and this model has to be told. Give one of its {len(known)} "
            f"codes, such as {some}."
        )
    if code and code not in known:
        alike = [c for c in known if c.lower().startswith(code.lower()[:2])]
        raise UserError(
            f"{key}={code}: the model has no such code. {suggestion(code, alike or known)}"
            + (f" To add it, set model.new_languages.{code} to a related one." if can_add else "")
        )


def check_new_languages(
    new: Mapping[str, str], known: Collection[str], used: Collection[str | None]
) -> None:
    for code, related in new.items():
        key = f"model.new_languages.{code}"
        if not known:
            raise UserError(f"{key} needs a model with codes: NLLB, mBART-50 or M2M100.")
        if code in known:
            raise UserError(f"{key}: the model has this code already. Remove the key.")
        if code not in used:
            raise UserError(f"{key} is neither the source language nor the target's. Remove it.")
        check_language(key, related, known)
