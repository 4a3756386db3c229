"""Any options on any ranks: a run is refused at once, or it finishes with the same losses."""

import itertools
import json
import os
from pathlib import Path

import pytest
from safetensors.torch import load_file

import seqtrain
from seqtrain.store.kinds import Kind, kind_of
from tests.options.cases import covering, for_stages, name_of, refused_pairs
from tests.options.ranks import INTERRUPTED_AFTER, Ranks
from tests.options.table import NOT_IN_STAGES, OPTIONS, PLAIN, export_format
from tests.options.workshop import Workshop, on_one_plain_rank, train
from tests.support import final_weights, logged_updates, rows, toy_pairs, write_lines

STRENGTH = int(os.environ.get("OPTIONS_TOGETHER", 2))  # `make soak` takes 3
CASES = covering(STRENGTH)
TOLERANCE = {"float32": 1e-4, "bfloat16": 1e-2, "float16": 3e-3}
pytestmark = pytest.mark.usefixtures("local_trackers")


@pytest.fixture(scope="session")
def workshop(tmp_path_factory):
    return Workshop(tmp_path_factory.mktemp("options"))


@pytest.fixture(scope="module")
def ranks():
    started = Ranks()
    yield started
    started.close()


def train_on(ranks, case, arguments):
    legs = [(arguments, int(case["ranks"]), case["interruption"])]
    if case["interruption"] != "no":
        other = {"ddp": "fsdp", "fsdp": "ddp"}[case["strategy"]]
        elsewhere = [*arguments, f"parallel={other}", "parallel.compile=false"]
        legs.append((elsewhere, int(case["ranks"]) % 3 + 1, "no"))
    for leg in legs:
        first, *others = ranks.train(*leg)
        assert all(other == first for other in others)
        assert len(first) == INTERRUPTED_AFTER or leg[2] == "no"
    goes_on_after = {"no": 0, "signal": INTERRUPTED_AFTER, "crash": INTERRUPTED_AFTER - 1}
    assert first[0]["update"] == goes_on_after[case["interruption"]] + 1


def assert_same_losses(run, expected, tolerance):
    for split in ("train", "valid"):
        for ours, theirs in zip(rows(run, split), rows(expected, split), strict=True):
            assert (ours["update"], ours["examples"]) == (theirs["update"], theirs["examples"])
            assert ours["loss"] == pytest.approx(theirs["loss"], rel=tolerance, abs=tolerance)
            assert ours.get("grad_norm", 0) == pytest.approx(
                theirs.get("grad_norm", 0), rel=10 * tolerance
            )


def assert_same_steps(run, expected, tolerance):
    """The weights are far closer to those expected than these have moved since update 2."""
    ours, theirs = final_weights(run), final_weights(expected)
    earlier = load_file(f"{expected}/checkpoints/update-00000002/model.safetensors")

    def distance(weights):
        return sum((weights[name] - theirs[name]).square().sum() for name in theirs) ** 0.5

    assert distance(ours) < tolerance * distance(earlier)


def check_training(case, workshop, ranks):
    run = Path("run").absolute()
    train_on(ranks, case, [*workshop.arguments(case), f"run.dir={run}"])
    assert kind_of(run) is Kind.FINISHED
    assert logged_updates(run) > INTERRUPTED_AFTER
    log = (run / "train.log").read_text()
    assert "logger has failed" not in log
    assert ("stopping early" in log) == (case["limit"] == "patience")
    if case["limit"] != "minutes":
        train([*workshop.arguments(on_one_plain_rank(case)), "run.dir=unbroken"])
        assert_same_losses(run, "unbroken", TOLERANCE[case["precision"]])
        assert_same_steps(run, "unbroken", 0.05 if case["precision"] == "float32" else 0.3)
    return run


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_it_trains_saves_resumes_predicts_and_exports(case, workshop, ranks, cli, monkeypatch):
    run = check_training(case, workshop, ranks)
    monkeypatch.chdir(workshop.folder)  # where any audio is
    if case["job"] != "blocks":  # a language model of plain text has no inputs
        table = Path(f"{case['job']}.valid.jsonl").read_text()
        inputs = list(map(json.loads, table.splitlines()))
        assert len(seqtrain.load(run, trust=True).predict(inputs)) == len(inputs)
    if format := export_format(case):
        cli("export", run, "--trust", f"--format={format}", f"--output={run.parent / 'export'}")
        assert any((run.parent / "export").glob("model.*"))
    if format == "ctranslate2":
        export, itself = (seqtrain.load(f, trust=True) for f in (run.parent / "export", run))
        assert export.predict(inputs, beam_size=1) == itself.predict(inputs, beam_size=1)


@pytest.mark.slow
def test_two_ranks_then_three_sharded_ones_give_the_losses_of_one(workshop, ranks):
    case = PLAIN | {"optimizer": "muon", "ranks": "2", "interruption": "signal"}
    check_training(case, workshop, ranks)


def test_a_run_that_the_clock_ends_is_saved_on_two_ranks(workshop, ranks):
    check_training(PLAIN | {"limit": "minutes", "ranks": "2"}, workshop, ranks)


@pytest.mark.slow
def test_what_the_table_lists_is_refused_before_update_1(workshop, subtests):
    for number, (pair, message) in enumerate(refused_pairs()):
        with subtests.test(str(pair)):
            with pytest.raises(seqtrain.UserError, match=message):
                train([*workshop.arguments(PLAIN | pair), f"run.dir={number}"])
            assert not logged_updates(str(number))


@pytest.mark.slow
@pytest.mark.parametrize("case", list(for_stages()), ids=name_of)
def test_it_trains_in_stages(case, workshop):
    write_lines(Path("mono"), [target for _, target in toy_pairs(20, 9)])
    stages = ["train.in_stages=true", "data.monolingual=mono", "vocab.shared=true"]
    train([*workshop.arguments(case), *stages, "run.dir=run"])
    assert logged_updates("run/stages/back-translation") or case["limit"] == "minutes"
    assert len(seqtrain.load("run", trust=True).predict(["red fox"])) == 1


@pytest.mark.slow
def test_what_does_not_go_with_stages_is_refused(workshop, subtests):
    for option, values in NOT_IN_STAGES.items():
        for value in values.split():
            arguments = workshop.arguments(PLAIN | {option: value})
            with subtests.test(value), pytest.raises(seqtrain.UserError, match=r"stages|lora"):
                train([*arguments, "train.in_stages=true", "run.dir=run"])
    assert not Path("run").exists()


def test_every_pair_of_values_meets_unless_no_job_takes_both():
    refused = {tuple(pair.items()) for pair, _ in refused_pairs()}

    def is_possible(pair):
        jobs = [value for option, value in pair if option == "job"] or OPTIONS["job"]
        barred = (any((("job", job), member) in refused for member in pair) for job in jobs)
        return pair not in refused and not all(barred)

    met = {pair for case in CASES for pair in itertools.combinations(case.items(), 2)}
    values = [[(option, value) for value in OPTIONS[option]] for option in OPTIONS]
    for first, second in itertools.combinations(values, 2):
        assert set(filter(is_possible, itertools.product(first, second))) <= met
