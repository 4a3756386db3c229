"""An export to CTranslate2 as a model, against the run that it came from."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import seqtrain
from seqtrain.cli.main import main
from tests.support import toy_job, toy_pairs, write_lines

pytestmark = pytest.mark.filterwarnings("ignore")
SOURCES = [source for source, _ in toy_pairs(12, seed=5)] + ["", " ", "лиса 🦊", "red " * 30]


@pytest.fixture(scope="module")
def untrained(tmp_path_factory, environment):
    """It writes any bytes, and ends at random."""
    folder = tmp_path_factory.mktemp("untrained")
    keys = ["vocab=sentencepiece", "train.max_updates=1", "optim.lr=0", "model.init=xavier"]
    assert (
        main(
            [
                *toy_job(folder),
                *keys,
                "task.metrics=[]",
                "train.best_by=loss",
                f"run.dir={folder}/run",
            ]
        )
        == 0
    )
    assert (
        main(["export", f"{folder}/run", "--format=ctranslate2", f"--output={folder}/export"]) == 0
    )
    return folder


@pytest.mark.parametrize(
    "options",
    [{}, {"max_length": 3}, {"min_length": 9}, {"prefix": "GR"}, {"no_repeat_ngram": 1}],
    ids=str,
)
def test_greedy_outputs_equal_those_of_the_run(trained, exported, untrained, options):
    for run, export, cap in [
        (trained, exported, {}),
        (untrained / "run", untrained / "export", {"max_length": 10}),
    ]:
        ours, theirs = (
            seqtrain.load(folder).predict(SOURCES, beam_size=1, **cap | options)
            for folder in (export, run)
        )
        assert ours == theirs and any(ours)


def test_scores_confidence_and_flags_are_those_of_the_run(trained, exported):
    ours, theirs = (
        seqtrain.load(f).n_best(SOURCES[:12], 1, beam_size=1) for f in (exported, trained)
    )
    for (found,), (expected,) in zip(ours, theirs, strict=True):
        assert (found.tokens, found.flags) == (expected.tokens, expected.flags)
        assert found.token_log_probs == pytest.approx(expected.token_log_probs, abs=1e-4)
        assert found.confidence == pytest.approx(expected.confidence, abs=2)


def test_an_output_does_not_depend_on_its_batch(untrained):
    model = seqtrain.load(untrained / "export")
    caps = {"max_length_ratio": 1.0, "extra_length": 1, "beam_size": 3}
    assert model.predict(SOURCES, **caps) == [model.predict(text, **caps) for text in SOURCES]


def test_evaluate_gives_the_scores_of_the_run(trained, exported, cli):
    keys = ["decode.beam_size=1", "task.metrics=[bleu,top2]", "--intervals"]
    ours, theirs = (json.loads(cli("evaluate", f, *keys).out) for f in (exported, trained))
    assert set(theirs) - set(ours) == {"accuracy"}
    assert ours["loss"] == pytest.approx(theirs["loss"], abs=1e-4)
    assert (ours["bleu"], ours["intervals"]["bleu"]) == (
        theirs["bleu"],
        theirs["intervals"]["bleu"],
    )
    compared = json.loads(cli("evaluate", exported, keys[0], f"--compare={trained}").out)
    assert compared["p_value"]["bleu"] == 1


@pytest.mark.slow
def test_no_use_of_it_imports_torch(exported):
    write_lines(Path("a.txt"), ["red fox"])
    write_lines(Path("b.txt"), ["RED FOX"])
    program = f"""
import sys
sys.modules["torch"] = None
import seqtrain, seqtrain.server.app
from seqtrain.cli.main import main
print(seqtrain.load({str(exported)!r}).predict("red fox"))
for command, *rest in [
    ["predict", "--input=a.txt", "--jsonl"],
    ["translate", "a.txt", "--output=c.txt"],
    ["score", "--source=a.txt", "--target=b.txt"],
    ["evaluate", "--source=a.txt", "--target=b.txt", "--report=a.html"],
    ["evaluate", "--robustness"],
]:
    assert main([command, {str(exported)!r}, *rest]) == 0
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("RED FOX\n") and Path("c.txt").read_text() == "RED FOX\n"


def test_the_printed_program_is_saved(trained, cli):
    printed = cli("export", trained, "--format=ctranslate2", "--int8", "--output=out").out
    assert Path("out/example.py").read_text() == printed
    assert seqtrain.load("out", precision="float32").predict("red fox") == "RED FOX"


def test_what_needs_the_run_says_so(trained, exported, job, refused):
    assert "Give its run" in refused("predict", trained, f"--ensemble={exported}")
    assert "export already" in refused("export", exported, "--format=ctranslate2", "--output=out")
    assert "needs the run" in refused(*job, f"train.init_from={exported}")
    assert "Choose another run.dir" in refused(*job, f"run.dir={exported}")
    assert "decode.sample=false" in refused("predict", exported, "decode.sample=true")
    with pytest.raises(seqtrain.UserError, match="Load its run"):
        seqtrain.load(exported).attention("red fox")


def test_a_damaged_or_older_export_is_refused(exported, refused):
    folder = Path(shutil.copytree(exported, "copy"))
    (folder / "conventions.json").rename("aside")
    assert "conventions.json" in refused("predict", folder)
    Path("aside").rename(folder / "conventions.json")
    (folder / "model.bin").write_bytes((folder / "model.bin").read_bytes()[:100])
    assert "model.bin" in refused("predict", folder)
    (folder / "special-tokens.json").unlink()
    assert "Give the run" in refused("predict", folder)
