"""What a search finds, whichever library runs it."""

from dataclasses import dataclass

NOT_A_NUMBER = -1e30  # stands in for NaN, so that a search ends even with a model that has diverged


@dataclass(frozen=True)
class BeamHypothesis:
    ids: list[int]  # without EOS
    log_prob: float  # with EOS
    capped: bool

    @property
    def is_finite(self) -> bool:
        return self.log_prob > NOT_A_NUMBER / 2

    def score(self, length_penalty: float) -> float:
        return float(self.log_prob / (len(self.ids) + 1) ** length_penalty)
