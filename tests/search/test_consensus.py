import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu.metrics import CHRF

from seqtrain.search.consensus import pairwise_chrf


@given(st.lists(st.text("ab é", max_size=12), min_size=1, max_size=5))
def test_all_pairs_at_once_have_sacrebleus_chrf(texts):
    expected = [CHRF().sentence_score(a, [b]).score for a in texts for b in texts]
    assert pairwise_chrf(texts).ravel().tolist() == pytest.approx(expected, abs=1e-9)
