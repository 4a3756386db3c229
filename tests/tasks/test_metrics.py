import re
import subprocess
import sys

import jiwer
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer
from scipy.stats import spearmanr

from seqtrain.search.consensus import by_consensus
from seqtrain.tasks.contrastive import spearman
from seqtrain.tasks.metrics import METRIC_NAMES, choose_bleu_tokenizer, find_metrics
from tests.support import write_lines


def text_metrics(names, outputs, references, tokenizer):
    results = (m.function(outputs, outputs, references) for m in find_metrics(names, tokenizer))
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


def lines_of(alphabet, least=0):
    words = st.lists(st.text(alphabet, min_size=1, max_size=3), min_size=least, max_size=8)
    return words.map(" ".join)


def examples_of(alphabet, references=3):
    example = st.tuples(lines_of(alphabet), st.tuples(*[lines_of(alphabet, 1)] * references))
    return st.lists(example, min_size=1, max_size=6).map(lambda e: list(zip(*e, strict=True)))


@pytest.mark.slow
@settings(max_examples=12)
@given(examples_of("abA.é") | examples_of("天气好a") | examples_of("いい天"), st.integers(1, 3))
def test_bleu_chrf_and_ter_equal_sacrebleus_command(tmp_path_factory, examples, number):
    outputs, references = examples[0], [found[:number] for found in examples[1]]
    ours = text_metrics(["bleu", "chrf", "ter"], outputs, references, "auto")
    columns = enumerate([outputs, *zip(*references, strict=True)])
    folder = tmp_path_factory.getbasetemp()
    written, *files = (str(write_lines(folder / f"side-{n}", texts)) for n, texts in columns)
    tokenizer = re.search(r"tok:(\w+)", ours["bleu_signature"])[1]
    options = ["-m", "bleu", "chrf", "ter", "-b", "-w", "6", "-tok", tokenizer, "--force", "-q"]
    command = [sys.executable, "-m", "sacrebleu", *files, "-i", written, *options]
    theirs = list(map(float, re.findall(r"\d+\.\d+", subprocess.check_output(command, text=True))))
    assert [ours[name] for name in ("bleu", "chrf", "ter")] == pytest.approx(theirs, abs=1e-5)


@given(examples_of("abé天", references=1))
def test_error_rates_equal_jiwer(examples):
    outputs, references = [f"{output} " for output in examples[0]], examples[1]
    ours = text_metrics(["wer", "cer"], outputs, references, "auto")
    firsts = [first for (first,) in references]
    theirs = {"wer": jiwer.wer(firsts, outputs), "cer": jiwer.cer(firsts, outputs)}
    assert ours == pytest.approx({name: 100 * value for name, value in theirs.items()})


@given(examples_of("abA1.-_"))
def test_rouge_equals_rouge_score_on_ascii(examples):
    names = ["rouge1", "rouge2", "rougeL"]
    scorer = RougeScorer(names)
    each = [scorer.score_multi(refs, output) for output, refs in zip(*examples, strict=True)]
    theirs = {name: 100 * np.mean([scores[name].fmeasure for scores in each]) for name in names}
    assert text_metrics(names, *examples, "auto") == pytest.approx(theirs)


@pytest.mark.parametrize(("output", "reference"), [("Кот спит", "кот ест"), ("猫睡", "猫吃")])
def test_rouge_keeps_other_scripts(output, reference):
    assert text_metrics(["rouge1"], [output], [[reference]], "auto") == {"rouge1": 50}


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=2))
def test_spearman_equals_scipy(pairs):
    first, second = zip(*pairs, strict=True)
    assume(len(set(first)) > 1 and len(set(second)) > 1)
    assert spearman(first, second) == pytest.approx(100 * spearmanr(first, second)[0], abs=1e-9)


@pytest.mark.parametrize(
    ("references", "tokenizer"),
    [
        (["Alexander 买了 Volkswagen 汽车"], "zh"),
        (["Das ist ein ganz gewöhnlicher Satz.", "今天天气很好"] * 1000, "zh"),
        (["A plain sentence.", "วันนี้อากาศดี มากจริงๆ"], "char"),
        (["今天 天气 很 好"], "13a"),
        (["a sentence that is long enough"] * 20 + ["in 北京"], "13a"),
    ],
)
def test_the_tokenizer_suits_names_and_mixtures(references, tokenizer):
    assert choose_bleu_tokenizer("auto", [[reference] for reference in references]) == tokenizer


@pytest.mark.parametrize(
    "metric", find_metrics(METRIC_NAMES, "auto"), ids=lambda metric: metric.name
)
def test_a_right_output_is_better_in_the_metrics_direction(metric):
    reference = "the cat sat on the mat"
    right, wrong = (
        metric.function(["x"], [output], [[reference]])[metric.name]
        for output in (reference, "dog")
    )
    assert right != wrong
    assert (right > wrong) == metric.higher_is_better
