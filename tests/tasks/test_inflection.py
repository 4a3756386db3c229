import random

import pytest

import seqtrain
from tests.jobs import write_table
from tests.support import prepared

ENDINGS = {"N;PL": "ek", "N;SG;ACC(3,PL)": "ot", "V;PST": "ta"}


def inflections(number, seed):
    chance = random.Random(seed)
    lemmas = ("".join(chance.choices("bdilmnru", k=chance.randint(2, 4))) for _ in range(number))
    rows = ((lemma, chance.choice(list(ENDINGS))) for lemma in lemmas)
    return [{"source": lemma, "features": f, "target": lemma + ENDINGS[f]} for lemma, f in rows]


def test_features_are_whole_tokens(tmp_path):
    table = write_table(tmp_path / "a.jsonl", inflections(200, 0))
    data = prepared(["+recipe=inflection", f"data.train.path={table}"]).data
    lengths = {len(example.ids["features"]) for example in data.train.examples(range(50))}
    assert lengths == {2, 6}  # N SG ACC( 3 PL )


@pytest.mark.slow
def test_new_characters_are_copied(tmp_path, cli):
    job = [
        "+recipe=inflection",
        f"data.train.path={write_table(tmp_path / 'a.jsonl', inflections(600, 0))}",
    ]
    job += ["model.dim=48", "model.encoder_layers=1", "model.decoder_layers=1", "model.dropout=0"]
    cli(*job, "batch.tokens=400", "train.max_updates=400", "train.max_epochs=null", "run.dir=run")
    asked = [{"source": "bжl", "features": "V;PST"}, {"source": "ñim", "features": "N;PL"}]
    assert seqtrain.load("run").predict(asked) == ["bжlta", "ñimek"]
