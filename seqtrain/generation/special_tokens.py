"""The tokens that CTranslate2 leaves to its caller to put around the texts."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class SpecialTokens:
    before_source: list[str] = field(default_factory=list)
    after_source: list[str] = field(default_factory=list)
    before_target: list[str] = field(default_factory=list)
