import re

import numpy as np
import pytest

from seqtrain.data.alignment import find_slip
from seqtrain.data.fields import text as encode
from seqtrain.data.report import describe_report, warnings
from seqtrain.errors import UserError
from tests.support import TINY, finish, prepared, start, toy_pairs, write_split


def test_blank_and_long_examples_leave_training_but_not_validation(tmp_path, job):
    odd = [("fox", "FOX"), ("owl", ""), ("bee " * 2000, "BEE"), ("red", "RED")]
    ready = prepared(
        [
            *job,
            *write_split(tmp_path, "train", odd),
            *write_split(tmp_path, "valid", odd),
            "data.max_length.source=256",
            "decode.too_long=truncate",
        ]
    )
    train, valid = ready.report["train"], ready.report["valid"]
    assert {why: rows["lines"] for why, rows in train["dropped"].items()} == {
        "blank": [2],
        "source too long": [3],
    }
    assert (train["read"], train["used"], valid["used"]) == (4, 2, 4)
    assert valid["truncated"]["source too long"]["lines"] == [3]
    assert "  dropped, blank: 1 (line 2)" in describe_report(ready.report)


def test_long_examples_can_be_truncated(tmp_path, job):
    ready = prepared([*job, "data.too_long=truncate", "data.max_length.target=2"])
    examples = ready.data.train.examples(range(60))
    assert max(len(example.ids["target"]) for example in examples) == 2
    assert [example.size for example in examples] == ready.data.train.sizes.tolist()
    long = sum(len(target.split()) > 2 for _, target in toy_pairs(60))
    assert ready.report["train"]["truncated"]["target too long"]["count"] == long


def test_duplicates_overlap_and_unknowns_are_reported(tmp_path, job):
    train = write_split(tmp_path, "train", [("a b", "c"), ("a b", "c"), ("b", "d")])
    valid = write_split(tmp_path, "valid", [("a 😀", "c"), ("a b", "c"), ("b", "c")])
    report = prepared([*job, *train, *valid]).report
    assert report["train"]["duplicates"] == 1
    assert report["valid"]["examples_also_in_training"]["lines"] == [2]
    assert report["valid"]["sources_also_in_training"]["lines"] == [2, 3]
    source = report["valid"]["fields"]["source"]
    assert (source["unknown_rate"], source["commonest_unknown"]) == (1 / 5, [("😀", 1)])
    assert any("also occur in training" in line for line in warnings(report))


def test_held_out_examples_report_their_own_unknowns(tmp_path):
    train = write_split(tmp_path, "train", [(f"a word{n}", "c") for n in range(40)])
    ready = prepared(["+recipe=translation", "vocab=word", "vocab.size=5", *train])
    held = {texts["source"].split()[1] for texts in ready.data.valid[None].texts()}
    assert dict(ready.report["valid"]["fields"]["source"]["commonest_unknown"]).keys() == held


def test_held_out_examples_are_seeded_and_share_no_source_with_training(tmp_path):
    job = [
        "+recipe=translation",
        "vocab=word",
        *write_split(tmp_path, "train", toy_pairs(400, longest=3)),
    ]

    def sources(seed):
        data = prepared([*job, f"seed={seed}"]).data
        return [[texts["source"] for texts in c.texts()] for c in (data.train, data.valid[None])]

    train, valid = sources(1)
    assert len(train) + len(valid) == 400
    assert 5 <= len(valid) <= 20
    assert not set(train) & set(valid)
    assert valid == sources(1)[1] != sources(2)[1]


def test_a_file_that_changes_under_its_name_is_read_again(tmp_path, job):
    before = next(prepared(job).data.train.texts())["source"]
    path = tmp_path / "train.source"
    path.write_text("X" + path.read_text()[1:])
    assert next(prepared(job).data.train.texts())["source"] == "X" + before[1:]


def test_several_files_are_joined_and_each_example_knows_its_line(tmp_path):
    (tmp_path / "a1.tsv").write_text("a\tb\nc\td\n")
    (tmp_path / "a2.tsv").write_text("source,target\ne,f\n")
    data = prepared(
        ["+recipe=translation", "data.train.path=a*.tsv", "data.valid.path=[a2.tsv, a1.tsv]"]
    ).data
    assert [data.train.origin(n) for n in (1, 2)] == [
        f"{tmp_path}/a{n}.tsv, line 2" for n in (1, 2)
    ]
    assert [texts["source"] for texts in data.valid[None].texts()] == ["e", "a", "c"]


def test_encoding_on_all_cores_gives_the_same_ids(job, monkeypatch):
    monkeypatch.setenv("SEQTRAIN_CACHE", "own cache")
    monkeypatch.setattr(encode, "_BLOCK_BYTES", 30)
    data = prepared([*job, "vocab=sentencepiece"]).data
    expected = [data.vocabulary["source"].encode(source) for source, _ in toy_pairs(60)]
    assert [e.ids["source"].tolist() for e in data.train.examples(range(60))] == expected


@pytest.mark.slow
def test_eight_processes_build_one_mapped_copy(tmp_path, job, monkeypatch):
    monkeypatch.setenv("SEQTRAIN_CACHE", str(tmp_path / "cache"))
    for process in [start("tool", "encode_corpus", *job) for _ in range(8)]:
        finish(process)
    built = {path: path.stat().st_mtime_ns for path in tmp_path.glob("cache/ids/*/ids.values")}
    assert len(built) == 4  # two splits of two fields
    values = prepared(job).data.train.parts[0].columns["source"].ids.values
    assert isinstance(values.base, np.memmap)
    assert built == {
        path: path.stat().st_mtime_ns for path in tmp_path.glob("cache/ids/*/ids.values")
    }


def test_corpora_get_their_tags_and_shares(tmp_path):
    job = [
        "+recipe=translation", "vocab=word", *TINY,
        *write_split(tmp_path, "corpora.big", toy_pairs(90)), "data.corpora.big.tag=up",
        *write_split(tmp_path, "corpora.small", [("a", "a")] * 10), "data.corpora.small.tag=same",
        *write_split(tmp_path, "valid_sets.one", toy_pairs(3, 1)),
    ]  # fmt: skip
    with pytest.raises(UserError, match=r"data\.valid_sets\.one\.tag .*same, up"):
        prepared(job)
    data = prepared([*job, "data.valid_sets.one.tag=up", "data.temperature=2"]).data
    tags = data.vocabulary["source"].tags
    firsts = [e.ids["source"][0] for e in data.train.examples(data.plan.epoch(1).order)]
    assert (firsts.count(tags["up"]), firsts.count(tags["same"])) == (75, 25)
    assert data.valid["one"].examples([0])[0].ids["source"][0] == tags["up"]


def test_subword_sampling_is_seeded_and_lossless_with_any_dropout(job):
    job = [*job, "vocab=sentencepiece", "vocab.algorithm=unigram", "vocab.sampling=0.1"]

    def segmentations(data, seed):
        return [e.ids["source"].tolist() for e in data.train.examples(range(60), seed)]

    data = prepared([*job, "model.dropout=0.1"]).data
    sampled = segmentations(data, (1, 1))
    assert sampled == segmentations(data, (1, 1)) != segmentations(data, (1, 2))
    assert [data.vocabulary["source"].decode(ids) for ids in sampled] == [
        s for s, _ in toy_pairs(60)
    ]
    assert segmentations(prepared([*job, "model.dropout=0"]).data, (1, 1)) == sampled


@pytest.mark.parametrize(
    ("lines", "at", "by"), [(3000, 1700, 1), (3000, 5, 2), (3000, 1200, 40), (70, 20, 3)]
)
def test_a_slip_is_found_near_its_line(lines, at, by):
    chance = np.random.default_rng(0)
    source = chance.integers(10, 150, lines + by)
    target = (source * chance.normal(1.1, 0.1, len(source))).astype(int)
    assert find_slip(source, target) is None
    slipped = np.delete(target, np.s_[at : at + by])
    assert abs(find_slip(source[:lines], slipped) - at) <= 15


def test_unrelated_lengths_are_no_slip():
    source, target = np.random.default_rng(0).lognormal(3, 0.6, (2, 500_000)).astype(int)
    assert find_slip(source, target) is None


def test_a_slip_is_refused_unless_it_is_allowed(tmp_path, job, cli, refused):
    pairs = toy_pairs(301, longest=30)
    targets = [target for _, target in pairs]
    del targets[200]
    slipped = write_split(
        tmp_path, "train", list(zip((s for s, _ in pairs), targets, strict=False))
    )
    line = re.search(r"slip out of line near .*train.source, line (\d+)", refused(*job, *slipped))
    assert abs(int(line[1]) - 200) < 10
    assert "slip" in cli("check", *job, *slipped, "data.allow=[slips]").err
