import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import seqtrain
from seqtrain.data.datasets import cmu_dog
from seqtrain.data.example import Example
from seqtrain.data.strings import join_items, split_items
from tests.jobs import conversations, job_of, write_table
from tests.support import (
    WORDS,
    finish,
    memory_beside_torch,
    prepared,
    rows,
    start,
    trainer_for,
    write_lines,
)


def test_a_later_reference_token_cannot_change_an_earlier_ones_probability(tmp_path):
    trainer = trainer_for(job_of("dialogue", tmp_path))
    task, (example,) = trainer.replica.task.eval(), trainer.valid[None].examples([0])

    @torch.no_grad()
    def scores(target):
        return task.generator.token_scores([Example(0, {**example.ids, "target": target})])[0][:, 0]

    plain = scores([3, 4, 5, 6])
    for other in ([3, 4, 9, 6], [3, 4, 10, 11, 12, 3]):
        torch.testing.assert_close(scores(other)[:2], plain[:2])
        assert abs(scores(other)[3] - plain[3]) > 1e-3


@pytest.mark.slow
def test_every_turn_and_passage_counts_however_many_there_are(tmp_path, cli):
    cli(*job_of("dialogue", tmp_path), "train.max_updates=1", "run.dir=run")
    model, talk = seqtrain.load("run"), {"turns": WORDS[:4], "passages": WORDS[4:9]}
    changed = [
        {**talk, field: [*texts[:n], "now", *texts[n + 1 :]]}
        for field, texts in talk.items()
        for n in range(len(texts))
    ]
    odd = [{"turns": [], "passages": WORDS[:3]}, {"turns": "fox", "passages": []}]
    losses = set()
    for source in (talk, *changed, *odd):  # the second pass sees a turn only through the draft
        write_table(tmp_path / "one.jsonl", [{**source, "target": "red fox"}])
        losses.add(json.loads(cli("evaluate", "run", "--path=one.jsonl").out)["loss"])
    assert len(losses) == 12
    assert model.predict([talk, *odd], max_length=1)[0] == model.predict(talk, max_length=1)
    with pytest.raises(seqtrain.UserError, match="keys turns, passages"):
        model.predict(["fox"])


def test_lists_are_cut_text_by_text_and_counted(tmp_path):
    job = [*job_of("dialogue", tmp_path), "data.max_length.turns=2", "model=transformer"]
    job.remove("model.draft_length=4")
    talks = [["red fox runs", "", " owl ", "bee bee bee bee"], [], ["fox owl"]]
    table = [{"turns": turns, "passages": ["here"], "target": "now"} for turns in talks]
    write_table(tmp_path / "dialogue.train.jsonl", table)
    ready = prepared(job)
    corpus, pieces = ready.data.train, ready.data.vocabulary["source"].pieces
    examples = corpus.examples(range(3))
    assert [" ".join(pieces[id] for id in e.ids["turns"]) for e in examples] == [
        "red fox </s> </s> owl </s> bee bee", "", "fox owl",
    ]  # fmt: skip
    assert corpus.sizes.tolist() == [example.size for example in examples] == [11, 3, 5]
    assert ready.report["train"]["truncated"]["turns too long"]["lines"] == [1]


@given(st.lists(st.text(), min_size=1).filter(any))
def test_any_list_of_texts_survives(items):
    assert split_items(join_items(items)) == items


def test_a_broken_list_is_named(tmp_path, refused):
    lines = ["turns\tpassages\ttarget", '["a"]\t["b"]\tc', "['a']\tb\tc"]
    table = write_lines(tmp_path / "talks.tsv", lines)
    assert "line 3: a list has to be JSON" in refused(
        *job_of("dialogue", tmp_path), f"data.train.path={table}"
    )


def test_several_sources_come_as_aligned_files_or_as_a_table(tmp_path, cli, refused):
    job = job_of("sources", tmp_path)
    table = [
        json.loads(line) for line in (tmp_path / "sources.valid.jsonl").read_text().splitlines()
    ]
    for field in table[0]:
        write_lines(tmp_path / field, [row[field] for row in table])
    job += ["data.valid.path=null", "data.valid.source=source", "data.valid.target=target"]
    assert "data.valid.files.draft is missing" in refused(*job)
    assert "Did you mean draft?" in refused(*job, "data.valid.files.drat=draft")
    cli(*job, "data.valid.files.draft=draft", "train.max_updates=2", "run.dir=run")
    expected = (tmp_path / "run/outputs/valid.txt").read_text()
    assert cli("predict", "run", "--input=source", "--input=draft").out == expected
    assert cli("predict", "run", "--input=sources.valid.jsonl").out == expected
    assert seqtrain.load("run").predict(table) == expected.splitlines()
    aligned = cli("score", "run", "--source=source", "--source=draft", "--target=target").out
    assert cli("score", "run", "--path=sources.valid.jsonl").out == aligned


def test_a_conversation_in_several_splits_is_not_trained_on(tmp_path, monkeypatch):
    def talk(*said):
        history = [{"uid": uid, "text": text, "docIdx": n} for n, (uid, text) in enumerate(said)]
        return json.dumps({"wikiDocumentIdx": 0, "history": history})

    class Archive:
        def __init__(self, _):
            shared, own = talk("a1", "b2"), talk("a3", "a4", "b5")
            article = {
                "wikiDocumentIdx": 0,
                "0": {"cast": ["x", "y"]},
                "1": "p",
                "2": "q",
                "3": "r",
            }
            talks = {"train/1": shared, "train/2": own, "test/3": shared}
            self.files = {f"Conversations/{name}.json": text for name, text in talks.items()}
            self.files["WikiData/film.json"] = json.dumps(article)

        def verify(self, *_):
            pass

    monkeypatch.setattr(cmu_dog, "Archive", Archive)
    cmu_dog.convert("en", tmp_path)
    written = {path.name: path.read_text().strip() for path in tmp_path.iterdir()}
    assert [written[f"train.{f}"] for f in ("turns", "passages", "target")] == [
        '["3 4"]',
        '["p", "q"]',
        "5",
    ]
    assert written["test.passages"] == '["x y", "p"]'


@pytest.mark.slow
def test_without_its_passages_the_toy_reply_cannot_be_learnt(tmp_path, cli):
    keys = ["batch.sentences=32", "train.max_updates=300", "train.max_epochs=null", "optim.lr=1e-2"]
    blind = ["data.sources=[turns]", "data.lists=[turns]", "data.max_length.passages=null"]
    cli(*job_of("dialogue", tmp_path, train=800, valid=100), *keys, *blind, "run.dir=run")
    assert rows("run", "valid")[-1]["sequence_error"] > 70


@pytest.mark.slow
def test_long_validation_passages_finish_under_a_memory_limit(tmp_path):
    job = job_of("dialogue", tmp_path)
    talks = conversations(None, 120, 1)
    for number, talk in enumerate(talks):  # all different, so that none is encoded only once
        talk["passages"] = [f"{'red ' * number}{n * 'owl '}{'fox ' * 300}" for n in range(4)]
    write_table(tmp_path / "dialogue.valid.jsonl", talks)
    keys = ["model.ffn_dim=2048", "decode.max_input_length=500", "batch.valid_tokens=1000000"]
    limit = memory_beside_torch(848)
    log = finish(start(*job, *keys, "train.max_updates=2", "run.dir=run", preexec_fn=limit))
    assert "out of memory: going on with batch.valid_tokens" in log
    assert rows("run", "valid")[0]["examples"] == 120
