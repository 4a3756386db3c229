import random

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence, unpack_sequence

import seqtrain
from seqtrain.nn.packed import Packed
from tests.jobs import job_of, write_table
from tests.support import WORDS, prepared, rows, trainer_for


def test_the_encoder_equals_torchs_bidirectional_lstm_on_packed_sequences(tmp_path):
    model = trainer_for(job_of("lstm", tmp_path)).replica.task.model
    (layer,), plain = model.encoder, torch.nn.LSTM(32, 16, bidirectional=True)
    backwards = {f"{name}_reverse": weight for name, weight in layer.back.state_dict().items()}
    plain.load_state_dict(layer.ahead.state_dict() | backwards)
    sentences = [[3, 4], [5, 6, 7, 8], [9]]
    inputs = [model.embed(model.source_embedding, torch.tensor(ids)) for ids in sentences]
    states = torch.cat(unpack_sequence(plain(pack_sequence(inputs, enforce_sorted=False))[0]))
    torch.testing.assert_close(
        model.encode(Packed.of(sentences)), model.encoder_norm(states), atol=1e-4, rtol=0
    )


@pytest.mark.slow
def test_unk_becomes_the_most_attended_source_word(tmp_path, cli, refused):
    job, chance = job_of("lstm", tmp_path), random.Random(0)
    texts = [" ".join(chance.sample([*chance.sample(WORDS, 3), f"name{n}"], 4)) for n in range(600)]
    write_table(tmp_path / "lstm.train.jsonl", [{"source": t, "target": t} for t in texts])
    keys = ["vocab.size=15", "batch.sentences=32", "train.max_updates=150", "optim.lr=2e-2"]
    write_table(tmp_path / "lstm.valid.jsonl", [{"source": t, "target": t} for t in texts[:9]])
    cli(
        *job,
        *keys,
        "model.decoder_layers=1",
        "decode.replace_unk=true",
        "train.log_every=50",
        "run.dir=run",
    )
    assert rows("run", "valid")[-1]["sequence_error"] < 50
    model = seqtrain.load("run")
    assert model.predict("red Zoë owl now") == "red Zoë owl now"
    assert model.predict("red Zoë owl now", replace_unk=False) == "red <unk> owl now"
    assert "model=lstm" in refused(*job_of("transformer", tmp_path), "decode.replace_unk=true")


def test_a_classifiers_updates_are_sized_by_its_long_side(tmp_path, cli):
    job = [*job_of("classifier", tmp_path), "batch.sentences=null", "batch.tokens=10002"]
    write_table(tmp_path / "classifier.train.jsonl", [{"source": "ac" * 2500, "target": "x"}] * 6)
    assert len(prepared(job).data.plan.epoch(1)) == 3
    cli(*job, "train.max_updates=1", "run.dir=run")
    assert rows("run", "train")[0]["examples"] == 2
