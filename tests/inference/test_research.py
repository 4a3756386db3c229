"""Scores that can be published, and work from a notebook."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from rouge_score.rouge_scorer import RougeScorer
from safetensors.torch import load_file
from scipy.stats import ttest_ind

import seqtrain
from seqtrain.generation.generator import Generator
from seqtrain.inference import resampling
from seqtrain.sweeps.groups import welch
from seqtrain.sweeps.tables import FORMATS, Spread
from seqtrain.tasks.rouge import ROUGE_NAMES, rouge
from tests.plugins import research
from tests.support import TINY, rows, toy_pairs, write_lines
from tests.tiny_models import tiny_model

OWN = "tests.plugins.research"


def table(name, lines):
    return write_lines(Path(name), map("\t".join, lines))


def evaluate(cli, *arguments):
    return json.loads(cli("evaluate", *arguments).out)


def test_merged_examples_are_decoded_once_and_resampled_as_one(trained, cli, monkeypatch):
    pairs = list(dict(toy_pairs(30, 5)).items())
    wrong = [(source, "no") for source, _ in pairs]
    table("refs.tsv", [*pairs[::2], *wrong, *wrong])
    searched = []
    search = Generator.search
    monkeypatch.setattr(
        Generator, "search", lambda g, e, *rest: searched.extend(e) or search(g, e, *rest)
    )
    research.calls.clear()
    metrics = f"task.metrics=[sequence_error,{OWN}.WRONG,{OWN}.SLOW,{OWN}.LISTED]"
    keys = ["--path=refs.tsv", "--intervals", "task.merge_references=true", metrics]
    intervals = evaluate(cli, trained, *keys)["intervals"]
    assert len(searched) == len(pairs)
    assert intervals["listed"] == pytest.approx(intervals["sequence_error"])
    assert intervals["wrong"] == pytest.approx(intervals["sequence_error"], abs=8)
    assert (research.calls.count("slow"), research.calls.count("listed")) == (1, 1)


def test_check_points_to_merging(job, cli):
    table("refs.tsv", [("fox", "FOX"), ("fox", "OWL"), ("bee", "BEE")])
    keys = [key for key in job if not key.startswith("data.valid")]
    assert "merge_references" in cli("check", *keys, "data.valid.path=refs.tsv").err


def test_kept_outputs_score_as_the_model_and_every_metric_has_a_p_value(trained, cli):
    metrics = f"task.metrics=[sequence_error,{OWN}.WRONG]"
    own = evaluate(cli, trained, metrics, "--output=own.txt")
    kept = evaluate(cli, trained, metrics, "--hypotheses=own.txt")
    assert kept["sequence_error"] == own["sequence_error"] < 90
    write_lines(Path("bad.txt"), ["no"] * 20)
    found = evaluate(cli, trained, metrics, "--hypotheses=bad.txt", "--compare", trained)
    assert set(found["p_value"]) == {"sequence_error", "wrong", "bleu", "chrf"}
    assert max(found["p_value"].values()) < 0.05


def test_each_split_names_its_columns_and_several_references(job, cli):
    table("train.tsv", [("a", "b"), *toy_pairs(40)])
    table("valid.tsv", [("text", "one", "two"), *((s, "no", t) for s, t in toy_pairs(5))])
    keys = [key for key in job if not key.startswith("data.")]
    keys += ["data.train.path=train.tsv", "data.columns.source=a", "data.columns.target=b"]
    keys += ["data.valid.path=valid.tsv", "data.valid.columns.source=text"]
    cli(*keys, "data.valid.columns.target=[one,two]", "train.max_updates=1", "run.dir=run")
    write_lines(Path("right.txt"), [target for _, target in toy_pairs(5)])
    assert evaluate(cli, "run", "--hypotheses=right.txt")["chrf"] == 100


def test_top_k_counts_the_n_best_lists(trained):
    model = seqtrain.load(trained)
    sources = [source for source, _ in toy_pairs(8, 4)]
    lists = model.n_best(sources, 4)
    targets = [found[n % 4].text for n, found in enumerate(lists)]
    scores = model.evaluate(sources, targets, metrics=["top1", "top2", "top4", f"{OWN}.WIDTH"])
    assert [scores[name] for name in ("top1", "top2", "top4", "width")] == [25, 50, 100, 4]


@pytest.mark.parametrize("stems", [False, True])
@pytest.mark.parametrize("name", ROUGE_NAMES)
def test_rouge_is_that_of_rouge_score(name, stems):
    output = "The mayors were opening bridges. Dogs ran home, and 3 cats didn't."
    reference = "Cats and dogs run home. A mayor opened the bridge."
    lines = [text.replace(". ", ".\n") for text in (reference, output)]
    expected = RougeScorer([name], use_stemmer=stems).score(*lines)[name].fmeasure
    assert rouge(name, stems, output, reference) == pytest.approx(expected)
    assert rouge(name, stems, "собака бежит", "собака бежит") == 1


def test_outputs_have_the_least_length(trained):
    for beam_size in (1, 3):
        (best,) = seqtrain.load(trained).n_best(["fox"], 1, min_length=30, beam_size=beam_size)[0]
        assert len(best.text.split()) > 5


@pytest.mark.slow
def test_the_recipe_for_summaries(tmp_path):
    keys = {"model.name": tiny_model(tmp_path, "t5"), "train.max_updates": 1}
    run = seqtrain.train("summarization", keys | {"decode.max_length": 12}, train=toy_pairs(40))
    assert set(ROUGE_NAMES) <= set(run.metrics[-1])


@pytest.mark.parametrize(
    "samples", [([1, 2, 4], [2.5, 7, 9, 12]), ([1, 1.1], [5, 9]), ([3, 4, 5], [3.1, 4, 5])]
)
def test_the_test_across_seeds_is_scipys(samples):
    assert welch(*samples) == pytest.approx(ttest_ind(*samples, equal_var=False).pvalue, rel=1e-4)


def test_tables_for_papers_keep_text_as_text():
    cells = [{"a_b": r"x|\input{y}", "bleu": Spread(20.125, 0.5)}]
    assert list(FORMATS["markdown"](cells))[2] == r"| x\|\\input{y} | 20.12 ± 0.50 |"
    latex = r"x\textbar{}\textbackslash{}input\{y\} & 20.12 $\pm$ 0.50 \\"
    assert list(FORMATS["latex"](cells))[4] == latex


@pytest.mark.slow
def test_runs_are_grouped_over_seeds(job, cli, refused):
    for lr in (0.001, 0.02):
        for seed in (1, 2):
            keys = [f"optim.lr={lr}", f"seed={seed}", f"run.dir=runs/{lr}-{seed}"]
            cli(*job, "train.max_updates=2", *keys)
    groups = json.loads(cli("compare", "runs", "--over=seed", "--format=json").out)
    losses = [
        [rows(f"runs/{lr}-{seed}", "valid")[-1]["loss"] for seed in (1, 2)] for lr in (0.001, 0.02)
    ]
    assert [(group["optim.lr"], group["runs"]) for group in groups] == [(0.001, 2), (0.02, 2)]
    assert groups[1]["valid/loss"] == pytest.approx(sum(losses[1]) / 2)
    assert groups[1]["valid/loss/sd"] == pytest.approx(pd.Series(losses[1]).std())
    assert groups[1]["valid/loss/p"] == pytest.approx(welch(*losses))
    cli(*job, "train.max_updates=2", "optim.lr=0.02", "run.dir=runs/again")
    assert "count twice" in refused("compare", "runs", "--over=seed")


def test_a_pilot_keeps_the_chosen_settings(job, cli):
    keys = [key for key in job if not key.startswith(("model.", "batch."))]

    def chosen(*more):
        line = next(x for x in cli("check", *keys, *more).out.splitlines() if "chosen" in x)
        return [key for key in line.split() if key.startswith(("model.", "batch.", "optim."))]

    full = chosen()
    assert chosen("train.max_updates=2") != full
    assert chosen("train.max_updates=2", *full) == []


def test_data_from_memory_gives_the_run_of_files(job, cli, capfd, monkeypatch):
    cli(*job, "train.max_updates=2", "optim.lr=0.01", "run.dir=files")
    keys = dict(key.split("=") for key in TINY if key.startswith("parallel"))
    keys |= {"model": {"dim": 16, "encoder_layers": 1, "decoder_layers": 1, "dropout": 0}}
    keys |= {"vocab": "word", "batch.tokens": 60, "decode.beam_size": 2, "optim.lr": 0.01}
    keys |= {"train.max_updates": 2, "task.metrics": ["bleu", "chrf"], "run.dir": Path("it's")}
    frame = pd.DataFrame(toy_pairs(7, 1), columns=["source", "target"])
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    run = seqtrain.train("translation", keys, train=toy_pairs(60), valid=frame)
    assert run.metrics[-1] == rows("files")[-1]
    shown = capfd.readouterr().err
    assert shown.count("\n") == 1 and "training 100%" in shown


def test_a_look_inside_a_model_and_its_checkpoints(trained, cli):
    model = seqtrain.load(trained)
    assert model.evaluate() == evaluate(cli, trained)
    heatmap = model.attention("red fox")
    assert heatmap.weights.shape == (len(heatmap.rows), len(model.tokenizer.encode("red fox")) + 1)
    assert heatmap.weights.sum(1) == pytest.approx(1, abs=1e-5)
    oldest = min(trained.glob("checkpoints/*"))
    stored = load_file(oldest / "model.safetensors")
    torch.testing.assert_close(dict(seqtrain.load(oldest).module.named_parameters()), stored)


def test_an_option_that_is_repeated_is_refused(trained, refused):
    assert "only once" in refused("predict", trained, "--path=a.csv", "--path=b.csv")


def test_equal_systems_differ_in_one_test_of_twenty():
    random = np.random.default_rng(0)
    draws = random.integers(100, size=(200, 100))
    pairs = random.normal(size=(1000, 2, 100))
    found = [
        resampling.p_value(a[draws].mean(1), b[draws].mean(1), (a - b).mean()) for a, b in pairs
    ]
    assert 0.03 < np.mean(np.array(found) < 0.05) < 0.075


def test_a_small_deviation_is_not_rounded_away():
    assert str(Spread(1.2341, 0.003)) == "1.234 ± 0.003"


def test_top_k_leaves_the_other_scores_to_the_asked_search(trained):
    model = seqtrain.load(trained)
    greedy = model.evaluate(metrics=["chrf"], beam_size=1)
    assert model.evaluate(metrics=["chrf", "top5"], beam_size=1)["chrf"] == greedy["chrf"]


def test_seeds_of_edited_code_are_not_averaged(job, cli, refused, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    keys = [*job, "train.max_updates=1", "model.feed_forward._target_=edited_part.Part"]
    for seed, activation in enumerate(["Tanh", "Sigmoid"]):
        Path("edited_part.py").write_text(f"import torch\nclass Part(torch.nn.{activation}): ...\n")
        monkeypatch.delitem(sys.modules, "edited_part", raising=False)
        cli(*keys, f"seed={seed}", f"run.dir=runs/{seed}")
    assert "edited_part.Part was edited" in refused("compare", "runs/0", "runs/1", "--over", "seed")


def test_data_is_given_once():
    with pytest.raises(seqtrain.UserError, match="both give that data"):
        seqtrain.train("translation", {"data.train.path": "a.tsv"}, train=[("a", "b")])


def test_a_dict_for_a_list_is_refused():
    with pytest.raises(seqtrain.UserError, match=r"optim\.lr_factors"):
        seqtrain.train("translation", {"optim.lr_factors": {"encoder": 0.1}}, train=[("a", "b")])
