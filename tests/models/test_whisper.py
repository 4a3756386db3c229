import json

import numpy as np
import pytest
import soundfile
import torch
import transformers as hf
from safetensors.torch import load_file

import seqtrain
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
    assert "dropped, audio too long: 1 (line 2)" in log and "truncated, audio too long: 1" in log
    assert {"wer", "wer_normalized"} <= rows("run", "valid")[0].keys()
    published = load_file("tiny-whisper/model.safetensors")
    for name, tensor in final_weights("run").items():
        assert torch.equal(tensor, published[name.removeprefix("network.")]) == (
            ".encoder." in name
        )
    (tmp_path / "list.txt").write_text("long.wav\n")
    assert (
        "1 input was cut"
        in cli("predict", "run", "--input=list.txt", "decode.too_long=truncate").err
    )
    assert "has positions for 100" in refused(*job, "data.max_length.audio=101")
    assert "model.source_language is missing" in refused(*job, "model.source_language=null")
    assert "no such code" in refused(*job, "model.source_language=fr")


def test_the_normalised_wer_ignores_case_and_punctuation(tmp_path):
    task = trainer_for([*job_of("whisper", tmp_path), "task.metrics=[wer]"]).replica.task
    outputs = [seqtrain.tasks.seq2seq.Output("Guten Tag, Welt!")]
    scores = task.output_metrics(outputs, [{"audio": "a.wav", "target": "guten tag welt"}])
    assert scores == {"wer": 100, "wer_normalized": 0}
