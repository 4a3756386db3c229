import json
import os
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import transformers as hf
from safetensors.torch import load_file

import seqtrain
from seqtrain.data.example import Example
from seqtrain.data.fields.audio import locate
from seqtrain.data.fields.field_type import Origin
from seqtrain.data.fields.log_mel import read_audio
from seqtrain.data.files import Format, Reading
from seqtrain.data.formats.kaldi import read_kaldi
from seqtrain.data.formats.source import Source
from seqtrain.models.pretrained.whisper import _without_case_and_punctuation
from seqtrain.models.pretrained.whisper_config import Waveform
from tests.jobs import job_of, tones, write_table
from tests.support import final_weights, rows, trainer_for

TRAIN = ["train.max_updates=40", "optim.lr=1e-2", "decode.beam_size=1", "run.dir=run"]
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.mark.parametrize(
    ("keys", "task"), [([], "transcribe"), (["model.target_language=en"], "translate")]
)
def test_features_prompt_and_loss_are_those_of_transformers(tmp_path, keys, task):
    trainer = trainer_for([*job_of("whisper", tmp_path), *keys])
    ours = trainer.replica.task
    batch = ours.collate(trainer.step.corpus.examples([0]))
    row = json.loads((tmp_path / "whisper.train.jsonl").read_text().splitlines()[0])
    processor = hf.WhisperProcessor.from_pretrained("tiny-whisper", language="de", task=task)
    features = processor(soundfile.read(row["audio"])[0], sampling_rate=16_000, return_tensors="pt")
    ids = torch.tensor(processor.tokenizer(row["target"]).input_ids)
    assert ours.model.decoder_prefix_ids + batch.labels.tolist() == ids.tolist()
    torch.testing.assert_close(batch.source.values, features.input_features)
    network = hf.WhisperForConditionalGeneration.from_pretrained("tiny-whisper")
    logits = network(**features, decoder_input_ids=ids[None, :-1]).logits[0, 3:]
    expected = torch.nn.functional.cross_entropy(logits, ids[4:], reduction="sum")
    assert ours(batch)["cross_entropy"].item() == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("format", ["huggingface", "peft"])
def test_an_exports_program_writes_what_predict_does(tmp_path, cli, capfd, format):
    cli(*job_of("whisper", tmp_path, train=60), *TRAIN, *["model.lora_rank=4"] * (format == "peft"))
    soundfile.write("clip.wav", tones("abc"), 16_000)
    soundfile.write("faster.flac", tones("abc", 44_100), 44_100)
    program = cli("export", "run", f"--format={format}", "--output=out").out
    exec(program.replace("[0.0] * 16_000", "samples"), {"samples": soundfile.read("clip.wav")[0]})
    model = seqtrain.load("run")
    assert capfd.readouterr().out.startswith(model.predict("clip.wav"))
    assert model.score("faster.flac", "abc") == pytest.approx(
        model.score("clip.wav", "abc"), rel=0.2
    )
    assert hf.GenerationConfig.from_pretrained("out").language == "de"


def test_long_clips_are_counted_the_encoder_can_stay_and_wer_is_measured_twice(
    tmp_path, cli, refused
):
    job = job_of("whisper", tmp_path)
    soundfile.write("long.wav", np.tile(tones("abcd"), 2), 16_000)
    soundfile.write("short.wav", tones("a"), 16_000)
    clips = [{"audio": "short.wav", "target": "A, b!"}, {"audio": "long.wav", "target": "c"}]
    table = write_table(tmp_path / "clips.jsonl", clips)
    job += [f"data.train.path={table}", f"data.valid.path={table}", "task.metrics=[wer]"]
    assert "Set data.max_length.audio=100" in refused(*job)
    job.append("data.max_length.audio=100")
    log = cli(*job, "train.freeze=[encoder]", "train.max_updates=2", "run.dir=run").err
    assert "dropped, audio too long: 1 (line 2)" in log and "truncated" not in log
    assert {"wer", "wer_normalized"} <= rows("run", "valid")[0].keys()
    published = load_file("tiny-whisper/model.safetensors")
    for name, tensor in final_weights("run").items():
        assert torch.equal(tensor, published[name.removeprefix("network.")]) == (
            ".encoder." in name
        )
    (tmp_path / "list.txt").write_text("long.wav\n")
    assert "cut" not in cli("predict", "run", "--input=list.txt").err
    assert "has positions for 100" in refused(*job, "data.max_length.audio=101")
    assert "model.source_language is missing" in refused(*job, "model.source_language=null")
    assert "no such code" in refused(*job, "model.source_language=fr")


def test_the_normalised_wer_ignores_case_and_punctuation(tmp_path):
    task = trainer_for([*job_of("whisper", tmp_path), "task.metrics=[wer]"]).replica.task
    outputs = [seqtrain.tasks.seq2seq.Output("Guten Tag, Welt!")]
    scores = task.output_metrics(outputs, [{"audio": "a.wav", "target": "guten tag welt"}])
    assert scores == {"wer": 100, "wer_normalized": 0}


@pytest.mark.slow
def test_signs_silence_and_long_recordings_are_transcribed(tmp_path, cli):
    texts = {"a": "A#", "b": "B", "c": "C", "": ""}
    for letter in texts:
        soundfile.write(f"{letter}_.wav", np.pad(tones(letter), (0, 8000)), 16_000)
    clips = [{"audio": f"{letter}_.wav", "target": text} for letter, text in texts.items()]
    table = write_table(tmp_path / "clips.jsonl", clips)
    job = [*job_of("whisper", tmp_path), f"data.train.path={table}", f"data.valid.path={table}"]
    cli(*job, "optim.lr=1e-2", "train.max_updates=150", "train.log_every=50", "run.dir=run")
    model = seqtrain.load("run")
    assert model.predict([clip["audio"] for clip in clips]) == list(texts.values())

    quiet = np.zeros(1600)  # the only places without noise, 0.1 s long
    noise = np.random.default_rng(0).normal(0, 0.003, 7200)
    parts = [part for letter in "bac" for part in (tones(letter), noise, quiet)]
    soundfile.write("long.wav", np.concatenate(parts), 16_000)
    example = Example(0, {"audio": Waveform().frames(np.concatenate(parts), 16_000)})
    windows = [window.sources[0] for window in model._runner({}).generator.windows(example)]
    assert np.array_equal(np.concatenate(windows), example.sources[0])
    assert [len(window) <= 100 and not window[-1].any() for window in windows] == [True] * 3
    for number, window in enumerate(windows):
        soundfile.write(f"{number}.wav", window.ravel(), 16_000)
    singly = model.predict(["0.wav", "1.wav", "2.wav"])
    assert model.predict("long.wav") == " ".join(filter(None, singly)) != singly[0]
    cli("export", "run", "--format=ctranslate2", "--output=out")
    assert {"tokenizer.json", "preprocessor_config.json"} <= set(os.listdir("out"))


def test_the_normaliser_keeps_vowel_signs():
    assert _without_case_and_punctuation("किताब, (Hm) ÄB!") == "किताब äb"


def test_a_named_channel_is_heard_and_opposite_ones_do_not_cancel(tmp_path):
    sound = tones("ab")
    soundfile.write("calls.wav", np.stack([sound, sound[::-1]], 1), 16_000, "FLOAT")
    soundfile.write("opposite.wav", np.stack([sound, -sound], 1), 16_000, "FLOAT")
    assert np.allclose(read_audio(Path("opposite.wav"))[0], sound, atol=1e-6)
    Path("wav.scp").write_text("call calls.wav\n")
    Path("segments").write_text("right call 0 -1 1\nleft call 0 -1 A\n")
    sources = [
        Source(Path(name), ("audio",), Format(), Reading()) for name in ("wav.scp", "segments")
    ]
    right, left = (read_audio(*locate(row.texts[0], Origin()))[0] for row in read_kaldi(sources))
    assert np.allclose(left, sound, atol=1e-6) and np.allclose(right, sound[::-1], atol=1e-6)
