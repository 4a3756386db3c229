"""Audio as corpora publish it: in segments, in other folders and in compressed formats."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

from seqtrain.config.compose import compose
from seqtrain.data.fields.audio import Audio, Recordings
from seqtrain.data.fields.log_mel import BadAudio, log_mel, read_audio
from seqtrain.errors import UserError
from seqtrain.training.sources import read_given_sources
from tests.support import write_lines

RATE = 16_000
SAMPLES = (np.random.default_rng(0).integers(-9000, 9000, 2 * RATE) / 2**15).astype(np.float32)
HALVES = [SAMPLES[:RATE], SAMPLES[RATE:]]


def write(path, samples=SAMPLES):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, RATE)


def texts_of(path, *keys):
    config = compose(["+recipe=an4_asr", "data=files", f"data.train.path={path}", *keys]).config
    return read_given_sources(config).train[0].texts


def assert_halves(path, *keys):
    texts = texts_of(path, *keys)
    assert list(texts.read("target", [0, 1])) == ["up", "go"]
    for row, half in enumerate(HALVES):
        np.testing.assert_array_equal(
            Recordings(Audio(), texts, "audio").values(row), log_mel(half, RATE)
        )


def test_segments_as_nemo_speechbrain_and_kaldi_give_them():
    write("long.wav")
    rows = [{"text": "up", "offset": 0}, {"text": "go", "offset": 1.0}]
    nemo = (json.dumps({"audio_filepath": "long.wav", "duration": 1, **row}) for row in rows)
    assert_halves(write_lines(Path("nemo.json"), nemo))

    rows = [
        "ID,wav,start,stop,wrd",
        "a,$data_root/long.wav,0,16000,up",
        "b,long.wav,16000,32000,go",
    ]
    assert_halves(write_lines(Path("speechbrain.csv"), rows))

    Path("kaldi").mkdir()
    write_lines(Path("kaldi/wav.scp"), ["r long.wav"])
    write_lines(Path("kaldi/text"), ["b go", "a up"])
    write_lines(Path("kaldi/segments"), ["a r 0 1.0", "b r 1.0 -1"])
    assert_halves("kaldi")


@pytest.mark.parametrize(
    ("times", "message"), [("5\t1", "lasts 2.00 s"), ("x\t1", "not a stretch"), ("0\t-1", "not a")]
)
def test_a_bad_segment_is_refused_by_line(times, message):
    write("long.wav")
    write_lines(Path("t.tsv"), ["audio\ttarget\toffset\tduration", f"long.wav\tup\t{times}"])
    with pytest.raises(UserError, match=f"line 2: .*{message}"):
        Recordings(Audio(), texts_of("t.tsv"), "audio")


def test_segments_in_unknown_columns_get_a_warning():
    write("long.wav")
    write_lines(Path("t.tsv"), ["audio\ttarget\tbegin", "long.wav\tup\t0", "long.wav\tgo\t1"])
    assert "offset and duration" in texts_of("t.tsv").warnings[0]


def test_common_voice_ljspeech_and_a_named_folder():
    for number, half in enumerate(HALVES):
        for folder in ("cv/clips", "lj/wavs", "elsewhere"):
            write(f"{folder}/c{number}.wav", half)
    rows = ["client_id\tpath\tsentence", "x\tc0.wav\tup", "y\tc1.wav\tgo"]
    assert_halves(write_lines(Path("cv/train.tsv"), rows))
    write_lines(Path("lj/metadata.csv"), ['c0|"UP|up', "c1|GO|go"])
    assert_halves("lj")

    with pytest.raises(UserError, match=r"c0\.wav is not a file in /.*data\.audio_dir"):
        texts_of(write_lines(Path("train.tsv"), rows))
    assert_halves("train.tsv", "data.audio_dir=elsewhere")


@pytest.mark.parametrize("ending", ["mp3", "ogg"])
def test_compressed_audio(ending):
    write(f"a.{ending}")
    assert len(read_audio(Path(f"a.{ending}"))[0]) == len(SAMPLES)


def test_an_mp3_is_only_cut_short_if_it_states_its_length():
    write("a.mp3")
    content = Path("a.mp3").read_bytes()
    Path("cut.mp3").write_bytes(content[: len(content) // 2])
    with pytest.raises(BadAudio, match="cut short"):
        read_audio(Path("cut.mp3"))
    Path("bare.mp3").write_bytes(content.replace(b"Xing", bytes(4)))
    assert len(read_audio(Path("bare.mp3"))[0]) == pytest.approx(len(SAMPLES), rel=0.15)
