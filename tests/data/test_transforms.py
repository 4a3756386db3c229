import numpy as np
from rapidfuzz.distance import OSA

from seqtrain.data.transforms import copying, noise
from seqtrain.data.transforms.lexicon import learn_lexicon, links
from seqtrain.data.transforms.markers import MARKERS, PLACEHOLDERS
from tests.jobs import job_of
from tests.support import prepared, toy_pairs

SOURCE, TARGET = "The green fox sleeps.", "Der grüne Fuchs schläft."
LEXICON = {"green": "grüne", "fox": "fuchs", "sleeps": "schläf"}


def variants(transform, lexicon=None):
    change = transform(1.0, lexicon or {}).change
    randoms = map(np.random.default_rng, range(200))
    return [
        change(SOURCE, TARGET, r, lambda: ("Yes.", "Ja, ein Wolfshund heult.")) for r in randoms
    ]


def test_the_lexicon_links_words_that_go_together():
    pairs = [(s, " ".join(w[::-1] + "o" for w in reversed(s.split()))) for s, _ in toy_pairs(300)]
    source, target = "red fox Anna fox owl", "Anna lwoo xofo dero"
    found = links(learn_lexicon(pairs), source, target)
    assert [(source[slice(*a)], target[slice(*b)]) for a, b in found] == [
        ("red", "dero"), ("Anna", "Anna"), ("owl", "lwoo"),
    ]  # fmt: skip


def test_noise_changes_the_sides_that_it_should():
    assert variants(noise.Upper)[0] == ("THE GREEN FOX SLEEPS.", "DER GRÜNE FUCHS SCHLÄFT.")
    assert variants(noise.Lower)[0] == ("the green fox sleeps.", TARGET)
    assert variants(noise.Title)[0] == ("The Green Fox Sleeps.", TARGET)
    assert variants(noise.DropFinalStop)[0] == (SOURCE[:-1], TARGET[:-1])
    assert variants(noise.Join)[0] == (f"{SOURCE} Yes.", f"{TARGET} Ja, ein Wolfshund heult.")
    sources, targets = zip(*variants(noise.Typos), strict=True)
    edits = [
        OSA.distance(a, b) for s in sources for a, b in zip(s.split(), SOURCE.split(), strict=True)
    ]
    assert set(targets) == {TARGET} and max(edits) == 1 and 0.08 < np.mean(edits) < 0.2


def test_placeholders_stand_once_on_both_sides_beside_linked_words():
    found = variants(copying.Placeholders, LEXICON)
    for source, target in found:
        ours, theirs = (
            [char for char in text if char in PLACEHOLDERS] for text in (source, target)
        )
        assert ours == theirs and 0 < len(ours) == len(set(ours))
        assert ("fox" in source) == ("Fuchs" in target)
    assert {char for source, _ in found for char in source} >= set(PLACEHOLDERS)


def test_a_hint_names_what_the_target_has_even_if_it_is_made_up():
    found = variants(copying.Hints, LEXICON)
    assert ("The green⦃ fox⦙ Wolfshund⦄ sleeps.", "Der grüne Wolfshund schläft.") in found
    assert ("The green fox⦃ sleeps⦙ schläft⦄.", TARGET) in found
    for source, target in found:
        assert all(part.partition("⦄")[0] in target for part in source.split("⦙")[1:])


def test_examples_depend_on_the_update_and_the_example_alone_even_without_dropout(job):
    data = prepared([*job, "vocab=sentencepiece", "augment=robust", "augment.copy=0.5"]).data

    def drawn(indices, seed):
        return {e.index: e.ids["source"].tolist() for e in data.train.examples(indices, seed)}

    first = drawn(range(60), (1, 1, 0))
    assert drawn(range(59, 29, -1), (1, 1, 0)).items() <= first.items()
    assert drawn(range(60), ()) != first != drawn(range(60), (1, 1, 1))
    assert all(len(data.vocabulary["source"].encode(f"a{m}")) <= 3 for m in MARKERS)


def test_check_shows_some_and_other_jobs_refuse_them(tmp_path, job, cli, refused):
    shown = cli("check", *job, "augment.join=1").out
    assert shown.count("transformed, from") == 6
    assert "cannot hold the markers" in refused(*job, "augment=robust")
    assert "augment=none" in refused(*job_of("sources", tmp_path), "augment=robust")
