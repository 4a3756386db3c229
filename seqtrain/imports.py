"""Import the user's own code by the name that a config gives it."""

import pkgutil
from typing import Any

from seqtrain.errors import UserError


def import_object(name: str, key: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"{key}: cannot import {name} ({error}). Install its package, or add its folder to "
            "PYTHONPATH."
        ) from None
