import itertools
import json
import re

import numpy as np
import pytest
import soundfile
import torch
import torch.nn.functional as F

import seqtrain
from seqtrain.data.fields.log_mel import log_mel, read_audio
from seqtrain.search.ctc import WithCTC
from tests.jobs import job_of, recordings, tones, write_table
from tests.support import final_weights, prepared, write_lines


@pytest.fixture
def speech(tmp_path):
    return [*job_of("speech", tmp_path), "train.max_updates=1", "run.dir=run"]


@pytest.mark.parametrize(("rate", "channels", "ending"), [(8000, 1, "wav"), (44_100, 2, "flac")])
def test_any_rate_and_channels_give_the_same_frames(tmp_path, rate, channels, ending):
    soundfile.write(tmp_path / f"x.{ending}", np.stack([tones("abd", rate)] * channels, 1), rate)
    found, expected = log_mel(*read_audio(tmp_path / f"x.{ending}")), log_mel(tones("abd"), 16_000)
    assert found.shape == expected.shape
    loud = expected > 3
    assert loud.sum() > 50
    np.testing.assert_allclose(found[loud], expected[loud], atol=0.1)


def test_missing_and_damaged_files_are_all_named(tmp_path, speech, refused, cli):
    good = recordings(tmp_path, 3, 0)
    (tmp_path / "noise.wav").write_text("not audio")
    (tmp_path / "cut.wav").write_bytes((tmp_path / good[0]["audio"]).read_bytes()[:3000])
    for names, fault in (
        (["no.wav", "nor.wav"], "is not a file"),
        (["noise.wav", "cut.wav"], "is damaged"),
    ):
        write_table(
            tmp_path / "speech.valid.jsonl", good + [{"audio": n, "target": "a"} for n in names]
        )
        message = cli(*speech, status=2).err
        for line, name in enumerate(names, 4):
            assert re.search(f"line {line}: .*{name} {fault}", message)


def test_audio_too_short_for_ctc_is_named_and_kept_only_in_evaluation(tmp_path, speech, cli):
    soundfile.write(tmp_path / "short.wav", tones("a")[:2400], 16_000)  # four states
    short = [{"audio": "short.wav", "target": text} for text in ("abcd", "abbc")]
    for split in ("train", "valid"):
        write_table(tmp_path / f"speech.{split}.jsonl", recordings(tmp_path, 4, 0) + short)
    log = cli(*speech, "data.speeds=[]").err
    assert "warning: train: audio too short for its text: 1 (line 6)" in log
    report = json.loads((tmp_path / "run/data_report.json").read_text())["splits"]
    assert (report["train"]["used"], report["valid"]["used"]) == (5, 6)
    assert report["valid"]["flawed"]["audio too short for its text"]["lines"] == [6]


def test_a_kaldi_folder_is_joined_by_utterance_and_no_command_is_run(tmp_path, speech, refused):
    rows = recordings(tmp_path, 4, 0)
    (tmp_path / "kaldi").mkdir()
    listing = [f"u{n} {row['audio']}" for n, row in enumerate(rows)]
    write_lines(tmp_path / "kaldi/wav.scp", listing)
    write_lines(
        tmp_path / "kaldi/text", [f"u{n}\t{row['target']}" for n, row in enumerate(rows)][::-1]
    )
    job = [*speech, "data.train.path=kaldi"]
    assert list(prepared(job).data.train.texts()) == rows
    write_lines(tmp_path / "kaldi/wav.scp", listing[:3])
    assert "text, line 1: u3 has no line" in refused(*job)
    write_lines(tmp_path / "kaldi/wav.scp", [*listing[:3], "u3 touch ran |"])
    assert "wav.scp, line 4: this is a command" in refused(*job)
    assert not (tmp_path / "ran").exists()


def test_speeds_vary_by_seed_with_any_dropout(speech):
    def lengths(*keys):
        corpus = prepared([*speech, *keys]).data.train
        return sorted({len(corpus.examples([0], (1, n))[0].ids["audio"]) for n in range(30)})

    fast, plain, slow = lengths("model.dropout=0.1")
    assert lengths("model.dropout=0") == [fast, plain, slow]
    assert lengths("data.speeds=[]") == [plain]
    assert (plain / fast, plain / slow) == pytest.approx((1.1, 0.9), abs=0.03)


def test_a_run_stores_its_normalisation_and_transcribes_files(tmp_path, speech, cli, refused):
    cli(*speech)
    assert final_weights("run")["deviation"].max() > 2
    names = [row["audio"] for row in recordings(tmp_path, 2, 0)]
    expected = seqtrain.load("run").predict([tmp_path / name for name in names])
    assert all(expected)
    assert cli("predict", "run", *(f"--input={n}" for n in names)).out.split() == expected
    write_lines(tmp_path / "list", [names[0], "", names[1]])
    assert cli("predict", "run", "--input=list").out.splitlines() == [expected[0], "", expected[1]]
    assert "line 1" in refused(
        "predict", "run", "--input", write_lines(tmp_path / "list", ["no.wav"])
    )

    soundfile.write(tmp_path / names[0], tones("dd"), 16_000)
    assert "content has changed" in refused("resume", "run", "train.max_updates=2")


class Indifferent:
    def step(self, tokens):
        return torch.zeros(*tokens.shape, 4)

    def reorder(self, rows, sentences):
        pass


@pytest.mark.parametrize("text", [[2, 3], [2, 2], [3, 2, 2]])
def test_ctc_prefix_scores_equal_sums_over_all_paths(text):
    torch.manual_seed(0)
    log_probs = F.pad(torch.randn(1, 7, 3), (1, 0), value=-1e4).log_softmax(2)  # 0 ends, 1 is blank
    stepper = WithCTC(Indifferent(), log_probs, torch.arange(7)[None] < 5, blank=1, end=0)
    stepper.weight = 1
    spelt = {}
    for path in itertools.product([1, 2, 3], repeat=5):
        labels = (*(label for label, _ in itertools.groupby(path) if label != 1), 0)
        spelt[labels] = spelt.get(labels, 0) + log_probs[0, range(5), path].sum().exp().item()
    total, tokens = 0.0, [1, *text, 0]
    for length in range(1, len(tokens)):
        total += stepper.step(torch.tensor([[tokens[length - 1]]]))[0, 0, tokens[length]].item()
        prefix = tuple(tokens[1 : length + 1])
        expected = sum(p for labels, p in spelt.items() if labels[:length] == prefix)
        assert total == pytest.approx(np.log(expected), abs=1e-4)
