import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.stats import spearmanr

import seqtrain
from seqtrain.engine.feeder import UpdateSpec
from seqtrain.tasks import contrastive
from seqtrain.tasks.metrics import spearman
from tests.jobs import job_of, paraphrases, write_table
from tests.programs.measure import measure
from tests.support import trainer_for


@pytest.mark.parametrize("micro_tokens", [1000, 25])
def test_cached_gradients_are_those_of_one_full_batch(tmp_path, monkeypatch, micro_tokens):
    from transformers import AutoModel, AutoTokenizer

    monkeypatch.setattr(contrastive, "_ANCHORS_AT_A_TIME", 4)
    job = [*job_of("supervised", tmp_path, train=10), f"batch.micro_tokens={micro_tokens}"]
    network, tokenizer = (c.from_pretrained("tiny-bert") for c in (AutoModel, AutoTokenizer))

    def embed(*fields):
        texts = [row[field] for field in fields for row in paraphrases(None, 10, 0) if row[field]]
        inputs = tokenizer(texts, padding=True, return_tensors="pt")
        states = network(**inputs).last_hidden_state
        return F.normalize((states * inputs.attention_mask[:, :, None]).sum(1))

    table = paraphrases(None, 10, 0)
    others = [(row["source"], row["positive"]) for row in table]
    others += [(None, row["negative"]) for row in table if row["negative"]]
    also_right = torch.tensor([
        [i != j and (row["source"] == a or row["positive"] == b) for j, (a, b) in enumerate(others)]
        for i, row in enumerate(table)
    ])  # fmt: skip
    logits = embed("source") @ embed("positive", "negative").T / 0.05
    loss = F.cross_entropy(logits.masked_fill(also_right, -torch.inf), torch.arange(10))
    gradients = torch.autograd.grad(loss, list(network.parameters()), materialize_grads=True)
    plain, found = torch.cat([g.flatten() for g in gradients]), measure(job)["first"]
    assert found["sums"]["info_nce"] == pytest.approx(10 * loss.item(), rel=1e-5)
    assert (found["gradient"] - plain).norm() <= 1e-5 * plain.norm()


def test_both_passes_get_the_same_dropout_masks_and_the_two_views_do_not(tmp_path):
    keys = ["model.dropout=0.3", "batch.micro_tokens=15"]
    trainer, seen = trainer_for([*job_of("unsupervised", tmp_path), *keys]), []
    trainer.replica.task.register_forward_hook(lambda *call: seen.append(call[2]["vectors"]))
    trainer.step.compute(UpdateSpec(trainer.plan.epoch(1)[0], (1, 1, 0)))
    first, second = torch.cat(seen).chunk(2)
    assert len(seen) > 2
    torch.testing.assert_close(first, second)
    assert (first[:, 0] - first[:, 1]).norm(dim=1).min() > 1e-2


def test_spearman_with_ties_equals_scipys():
    x, y = np.random.default_rng(0).integers(6, size=(2, 50))
    assert spearman(x, x + y) == pytest.approx(100 * spearmanr(x, x + y).statistic)


@pytest.mark.slow
@pytest.mark.parametrize("pooling", ["mean", "first"])
def test_python_predict_and_sentence_transformers_give_the_same_vectors(tmp_path, cli, pooling):
    from sentence_transformers import SentenceTransformer

    keys = [f"task.pooling={pooling}", "model.lora_rank=2", "optim.lr=1e-2", "run.dir=run"]
    assert "model.dropout=0" in cli(*job_of("unsupervised", tmp_path), *keys).err
    texts = ["red fox", "", "an owl sleeps here now"]
    vectors = seqtrain.load("run").encode(texts)
    assert vectors.shape == (3, 32)
    (tmp_path / "texts").write_text("\n".join(texts))
    printed = list(map(json.loads, cli("predict", "run", "--input=texts").out.splitlines()))
    np.testing.assert_allclose(printed, vectors, atol=1e-6)
    exec(cli("export", "run", "--format=huggingface", "--output=out").out, {})
    np.testing.assert_allclose(SentenceTransformer("out").encode(texts), vectors, atol=1e-5)


def test_a_bad_score_is_named_and_evaluation_sentences_in_training_are_counted(
    tmp_path, cli, refused
):
    job = job_of("unsupervised", tmp_path)
    seen = paraphrases(None, 1, 0)[0]["source"]
    pairs = [
        {"sentence1": "new", "sentence2": s, "score": n} for n, s in enumerate(["unseen", seen])
    ]
    write_table(tmp_path / "unsupervised.valid.jsonl", pairs)
    assert "sources also in training: 1 (line 2)" in cli("check", *job).out
    write_table(tmp_path / "unsupervised.valid.jsonl", [*pairs, {**pairs[0], "score": "high"}])
    assert "line 3: the score 'high'" in refused(*job)


def test_an_equal_text_is_no_negative(tmp_path):
    """With one positive for all rows, nothing is left to push away."""
    same = [{"source": word, "positive": "FOX"} for word in ("red", "owl", "bee", "here")]
    job = [*job_of("supervised", tmp_path), "data.sources=[source,positive]"]
    job.append(f"data.train.path={write_table(tmp_path / 'same.jsonl', same)}")
    assert measure(job)["first"]["sums"] == {"info_nce": 0}


def test_a_batch_without_negatives_is_refused(tmp_path, refused):
    assert "no negatives" in refused(*job_of("unsupervised", tmp_path), "batch.sentences=1")
