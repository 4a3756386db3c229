"""The CUDA path on the simulated GPU."""

import json
import subprocess
import sys

import pytest

from tests.jobs import JOBS, job_of
from tests.programs.on_gpus import train
from tests.simulated_gpu import environment, why_unavailable
from tests.support import ROOT, finish, rows, start, torchrun

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(bool(why_unavailable()), reason=str(why_unavailable())),
]
both_cards = pytest.mark.parametrize("card", ["H100", "T4"])


def output_of(card, module, *arguments):
    process = start(*arguments, module=module, env=environment(card), cwd=ROOT)
    output, errors = process.communicate(timeout=1500)
    assert process.returncode == 0, output + errors
    return output


@both_cards
def test_the_cuda_tests_pass(tmp_path, card):
    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'inner'}"]
    summary = output_of(card, "pytest", *options, "-m", "gpu and not real_gpu").splitlines()[-1]
    assert "passed" in summary
    assert "skipped" not in summary


@both_cards
def test_every_job_on_two_ranks_follows_the_cpu(tmp_path, card, subtests):
    jobs = {name: job_of(name, tmp_path, valid=2) for name in JOBS}
    (tmp_path / "jobs.json").write_text(json.dumps(jobs))
    program = "tests.programs.on_gpus", tmp_path / "jobs.json", tmp_path
    torchrun(2, *program, env=environment(card, card), timeout=1500)
    for name, job in jobs.items():
        with subtests.test(name):
            precision = {"H100": "bfloat16", "T4": "float16"}[card]
            assert (
                f"2 ranks on cuda, ddp, {precision}" in (tmp_path / name / "train.log").read_text()
            )
            cpu = train(job, tmp_path / f"cpu-{name}", "train.max_updates=3")
            losses = [[row["loss"] for row in rows(run, "train")] for run in (name, cpu)]
            assert losses[0] == pytest.approx(losses[1], rel=0.05, abs=0.02)


@pytest.mark.parametrize(("card", "most_operators"), [("H100", 1200), ("T4", 2000)])
def test_the_host_waits_once_an_update_and_once_a_decoding_step(card, most_operators):
    counts = json.loads(output_of(card, "benchmarks.counts", "--json"))
    assert {name: waits for name, (_, waits) in counts.items()} == dict.fromkeys(counts, 1)
    assert 500 < counts["Update, Muon"][0] <= most_operators


def test_cards_of_two_generations_agree_on_the_precision_of_the_older(job, cli):
    job = [*job, "train.max_updates=3"]
    cli(*job, "run.dir=cpu")
    mixed = environment("H100", "T4")
    errors = finish(
        start(*job, "parallel.device=cuda", "parallel.devices=2", "run.dir=run", env=mixed)
    )
    assert "2 ranks on cuda, ddp, float16" in errors
    norms = [[row["grad_norm"] for row in rows(run, "train")] for run in ("run", "cpu")]
    assert norms[0] == pytest.approx(norms[1], rel=0.03)


def test_a_card_that_torch_has_no_code_for_is_refused_before_any_file_is_read(job):
    process = start(*job, "parallel.device=auto", "data.train.source=no", env=environment("V100"))
    assert "V100, is sm_70" in finish(process, 2)


def test_the_gpu_check_runs_all_its_steps(tmp_path):
    report = tmp_path / "report.md"
    command = [sys.executable, "-m", "tests.simulated_gpu", "H100,H100", sys.executable]
    command += ["-m", "benchmarks.gpu_check", "--small", "--report", report]
    subprocess.run(command, cwd=ROOT, check=True, timeout=1500)
    assert report.read_text().count("| passed |") == 6
    assert "nn.Transformer" in report.read_text()
