import pytest

from seqtrain.search.consensus import by_consensus
from seqtrain.tasks.metrics import find_metrics, score


def text_metrics(names, outputs, references, tokenizer):
    results = (score(m, outputs, outputs, references) for m in find_metrics(names, tokenizer))
    return {key: value for result in results for key, value in result.items()}


def test_error_rates_go_by_the_closest_reference():
    outputs, references = ["a b c", "x y"], [["a b d e"], ["q", "x y"]]
    scores = text_metrics(["wer", "cer", "sequence_error"], outputs, references, "auto")
    assert scores == pytest.approx({"wer": 100 * 2 / 6, "cer": 100 * 3 / 10, "sequence_error": 50})


@pytest.mark.parametrize(
    ("reference", "tokenizer"),
    [
        ("今天天气很好我们去公园散步", "zh"),
        ("今日はとてもいい天気ですね", "char"),
        ("It is a fine day for a walk", "13a"),
    ],
)
def test_bleu_suits_scripts_without_spaces(reference, tokenizer):
    scores = text_metrics(["bleu"], [reference[:-1]], [[reference]], "auto")
    assert f"tok:{tokenizer}" in scores["bleu_signature"]
    assert scores["bleu"] > 70


def test_consensus_prefers_what_the_other_candidates_resemble():
    assert by_consensus(["zebra", "the cat sat", "the cat sits", "a cat sat"])[::3] == [1, 0]
