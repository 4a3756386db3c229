"""With `model.init=corpus`, tokens start close to their translations and to their like."""

import random

import pytest
import torch

from seqtrain.models.corpus_embeddings import start_from_corpus
from tests.support import WORDS, prepared, trainer_for, write_split


def similarities(arguments, sources, targets):
    task = trainer_for([*arguments, "model.dim=64"]).replica.task
    model = task.model
    tables = {"source": model.source_embedding, "target": model.target_embedding}
    vectors = []
    for side, words in zip(tables, (sources, targets), strict=True):
        ids = [task.vocabulary[side].encode(word)[0] for word in words]
        vectors.append(torch.nn.functional.normalize(tables[side].weight[ids]))
    return vectors[0] @ vectors[1].T


@pytest.mark.parametrize("shared", [True, False])
def test_each_word_starts_nearest_to_its_translation(job, shared):
    job = [*job, f"vocab.shared={shared}"]
    words = WORDS, [word.upper() for word in WORDS]
    found = similarities([*job, "model.init=corpus"], *words)
    assert found.argmax(1).tolist() == list(range(len(WORDS)))
    assert similarities([*job, "model.init=mimetic"], *words).diag().mean() < 0.2


def test_words_with_the_same_neighbours_start_alike(job, tmp_path):
    chance = random.Random(0)
    texts = [f"a {chance.choice(['fox', 'owl'])} runs here now" for _ in range(50)]
    job = [*job, *write_split(tmp_path, "train", [(text, text) for text in texts])]
    job += ["vocab.shared=true", "model.init=corpus"]
    to_owl, to_now = similarities(job, ["fox"], ["owl", "now"])[0]
    assert to_owl > to_now + 0.2


def test_a_last_bit_of_another_processor_changes_no_more_than_that(job):
    examples = prepared(job).data.train.examples(range(20))
    table = torch.nn.Embedding(64, 16)
    other = torch.nn.Embedding.from_pretrained(table.weight.nextafter(torch.tensor(9.0)))
    for each in (table, other):
        start_from_corpus(each, each, examples)
    torch.testing.assert_close(table.weight, other.weight)


def test_it_is_chosen_for_subwords_alone(job):
    assert prepared(job).stored.config.model.init == "mimetic"
    assert prepared([*job, "vocab=sentencepiece"]).stored.config.model.init == "corpus"
    subclass = ["vocab=sentencepiece", "model._target_=seqtrain.Transformer"]
    assert prepared([*job, *subclass]).stored.config.model.init == "mimetic"
