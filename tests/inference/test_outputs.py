"""Outputs are valid input, an export writes the same ones, and their scores can be published."""

import json
import re
import unicodedata
from pathlib import Path

import pytest
import sacrebleu

import seqtrain
from seqtrain.data.corpus import TAG
from seqtrain.data.lines import read_lines
from seqtrain.inference.loading import load_folders, open_runner
from seqtrain.vocab.pretrained import _piece_bytes
from seqtrain.vocab.spelling import Spelling
from tests.support import TINY, rows, toy_pairs, write_lines, write_split

SOURCES, TARGETS = zip(*toy_pairs(24, 5), strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("vocab", ["sentencepiece", "char", "word"])
def test_whatever_an_untrained_model_writes_is_read_back(job, cli, vocab):
    cli(*job, f"vocab={vocab}", "optim.lr=0", "train.max_updates=1", "run.dir=run")
    write_lines(Path("in"), SOURCES)
    sampling = ["decode.sample=true", "decode.temperature=50"]
    for keys in (
        sampling,
        [*sampling, "decode.max_length=2"],
        [*sampling, "decode.no_repeat_ngram=1"],
        ["decode.beam_size=3", "decode.no_repeat_ngram=1"],
    ):
        assert "line breaks" not in cli("predict", "run", "--input=in", "--output=out", *keys).err
        lines = list(read_lines(Path("out")))
        assert len(lines) == len(SOURCES)
        assert not [char for char in "".join(lines) if unicodedata.category(char) == "Cc"]
        if vocab == "sentencepiece":
            assert "\ufffd" not in "".join(lines)
            assert keys is not sampling or max(map(ord, "".join(lines))) > 0xFFFF


def test_control_characters_of_the_training_targets_can_be_written(tmp_path, job):
    write_split(tmp_path, "train", [(s, f"{t}\tX") for s, t in toy_pairs(60)])
    keys = ["vocab=sentencepiece", "optim.lr=0", "train.max_updates=1"]
    model = seqtrain.load(seqtrain.train("translation", [*job[1:], *keys]))
    with pytest.warns(UserWarning, match="length cap"):
        written = "".join(model.predict(SOURCES, sample=True, temperature=50, max_length=60))
    assert {char for char in written if char < " "} == {"\t"}


def test_tokens_of_several_bytes_have_to_make_whole_characters():
    pieces = ["a", "Ġå¤", "©", "©å", "Ā", "¤©"]  # 天 is e5 a4 a9, and Ā stands for a zero byte
    spelling = Spelling([_piece_bytes(piece, "ByteLevel") for piece in pieces], "")
    assert spelling.banned == [2, 3, 4, 5]
    assert spelling.continuations([0, 1], steps_left=9).tolist() == [2, 3]
    assert spelling.continuations([0, 1], steps_left=1).tolist() == [2]
    assert spelling.continuations([1, 2], steps_left=9) is None
    assert spelling.too_long(1).tolist() == [1]


@pytest.mark.parametrize("beam_size", [1, 4])
def test_a_prefix_may_end_anywhere(trained, beam_size):
    model, whole = seqtrain.load(trained), "GREEN OWL SLEEPS"
    prefixes = [whole[:end] for end in range(1, len(whole) + 1)]
    found = model.predict([whole.lower()] * len(prefixes), prefixes=prefixes, beam_size=beam_size)
    assert found == [whole] * len(prefixes)
    assert model.predict("green owl", prefix="GREEN ", beam_size=beam_size) == "GREEN OWL"
    assert model.predict("green owl", prefix="BLU", beam_size=beam_size).startswith("BLU")


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    """A run that writes its source in capitals under one tag, and as it is under the other."""
    folder, pairs = tmp_path_factory.mktemp("tagged"), toy_pairs(600)
    keys = [
        *write_split(folder, "corpora.copy", [(source, source) for source, _ in pairs]),
        *write_split(folder, "corpora.upper", pairs),
        "data.corpora.copy.tag=copy", "data.corpora.upper.tag=upper", "decode.tag=upper",
        *TINY, "model.dim=32", "batch.tokens=300", "optim.lr=1e-2", "train.max_updates=120",
        "decode.length_penalty=0.6", "decode.no_repeat_ngram=2", "decode.max_input_length=300",
        "decode.beam_size=1", "task.merge_references=true", f"run.dir={folder / 'run'}",
    ]  # fmt: skip
    return seqtrain.train("translation", keys).dir


@pytest.mark.filterwarnings("ignore")
def test_the_exported_program_writes_what_predict_does(tagged, cli):
    program = {}
    exec(cli("export", tagged, "--format=ctranslate2", "--output=ct2").out, program)
    inputs = [*SOURCES, "", " su\u0308ß ", "red " * 9, "owl fox " * 140]
    expected = seqtrain.load(tagged).predict(inputs)
    assert list(map(program["translate"], inputs)) == expected
    assert expected[0].isupper()
    with pytest.raises(ValueError, match="more than"):
        program["translate"]("owl bee " * 400)


def test_a_mixture_is_also_scored_by_its_parts(tagged):
    row = rows(tagged, "valid")[-1]
    outputs = (tagged / "outputs/valid.txt").read_text().splitlines()
    assert len(outputs) == row["examples"]
    parts = row["copy/chrf"], row["upper/chrf"]
    assert min(parts) - 1 <= row["chrf"] <= max(parts) + 1


def test_references_are_merged_only_under_one_tag(tagged):
    scorer = open_runner(load_folders([tagged], False)).scorer
    texts = [{"source": "a", "target": t, TAG: tag} for t, tag in ("xp", "yq", "zp")]
    assert scorer.references(texts) == {0: ["x", "z"], 1: ["y"]}


def test_a_blank_further_reference_is_none(trained, cli):
    write_lines(Path("in"), SOURCES)
    write_lines(Path("long"), (f"{target} {target} NOW" for target in TARGETS))
    write_lines(Path("blank"), [""] * (len(TARGETS) - 1) + [f"{TARGETS[-1]} {TARGETS[-1]} NOW"])
    command = ["evaluate", trained, "--source=in", "--target=long", "task.metrics=[bleu,wer]"]
    one, two = (json.loads(cli(*command, *more).out) for more in ([], ["--target=blank"]))
    assert (two["bleu"], two["wer"]) == (one["bleu"], one["wer"])
    assert one["bleu"] < 50


def test_wer_on_a_script_without_spaces_advises_cer(trained, cli):
    write_lines(Path("in"), ["red"])
    write_lines(Path("zh"), ["今天天气很好"])
    command = ["evaluate", trained, "--source=in", "--target=zh"]
    assert "task.metrics=[cer]" in cli(*command, "task.metrics=[wer]").err
    assert "do not space" not in cli(*command, "task.metrics=[cer]").err


def test_intervals_and_the_page_of_errors(trained, tagged, cli):
    odd = "<script>alert(1)</script> שלום"
    references = [
        f"{target} NOW" if number % 3 else target for number, target in enumerate(TARGETS)
    ]
    write_lines(Path("in"), [*SOURCES, odd])
    write_lines(Path("ref"), [*references, odd])
    files = ["--source=in", "--target=ref", "--compare", tagged, "--report=page.html"]
    metrics = "task.metrics=[bleu,chrf,tests.plugins.brevity.METRIC]"
    printed = cli("evaluate", trained, *files, metrics, "--trust", "--intervals")
    assert re.search(r"95% intervals: .*bleu [\d.]+ to [\d.]+", printed.err)
    result = json.loads(printed.out)
    intervals = result["intervals"]
    assert set(intervals) == {"loss", "ppl", "accuracy", "bleu", "chrf", "same_length"}
    for name, (low, high) in intervals.items():
        assert low < result[name] < high, name
    outputs = seqtrain.load(trained).predict([*SOURCES, odd])
    theirs = sacrebleu.BLEU().corpus_score(outputs, [[*references, odd]], n_bootstrap=1000)
    assert (intervals["bleu"][1] - intervals["bleu"][0]) / 2 == pytest.approx(theirs._ci, rel=0.2)

    page = Path("page.html").read_text()
    assert re.findall("<h2>(.*?)</h2>", page)[1:] == [
        "By the length of the source", "The worst outputs", "The best outputs",
        "Where the two models differ most",
    ]  # fmt: skip
    assert "<script" not in page
    assert '<td dir="auto">&lt;script&gt;alert(1)&lt;/script&gt; שלום</td>' in page
    assert "<del> NOW</del>" in page


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("activation", "norm"), [("gelu", "layer"), ("swiglu", "rms")])
def test_every_activation_and_norm_scores_the_same_in_ctranslate2(job, cli, activation, norm):
    keys = [f"model.activation={activation}", f"model.norm={norm}", "vocab=sentencepiece"]
    cli(*job, *keys, "train.max_updates=20", "run.dir=run")
    program = {}
    exec(cli("export", "run", "--format=ctranslate2", "--output=ct2").out, program)
    pair = ([program["source"].encode(text, out_type=str)] for text in ("red fox", "RED FOX"))
    (theirs,) = program["translator"].score_batch(*pair)
    ours = seqtrain.load("run").score("red fox", "RED FOX")
    assert ours == [pytest.approx(sum(theirs.log_probs), abs=1e-4)]
