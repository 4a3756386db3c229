"""The steps around a search, on a toy translator that writes each word backwards."""

import json
import re
import shutil
import subprocess
import warnings
from pathlib import Path

import polib
import pytest

import seqtrain
from seqtrain.cli.main import main
from tests.support import TINY, toy_pairs, write_lines, write_split

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*forced"),
]
MESSAGES = {
    "c-format": ["%s fox runs %d here", "%d%% red %s. Owl %5.2f now!\n", "%2$s bee %1$s"],
    "python-format": ["%(name)s sings, %(count)d sleeps"],
    "python-brace-format": [
        "{name} <b>red {0}</b> fox",
        " ".join(f"{{a{n}}} owl" for n in range(20)),
    ],
}


def backwards(source):
    return " ".join(word[::-1] for word in source.split())


def sentences(number, seed):
    sources = (" ".join(dict.fromkeys(s.split())) for s, _ in toy_pairs(number, seed, longest=4))
    return [(f"{s.capitalize()}.", f"{backwards(s).capitalize()}.") for s in sources]


@pytest.fixture(scope="module")
def runs(tmp_path_factory, environment):
    """`learnt` has learnt the job, and `random` has had one update."""
    folder = tmp_path_factory.mktemp("robust")
    job = [
        "+recipe=robust_translation", *TINY, "model.dim=48", "model.heads=2", "batch.tokens=300",
        "optim.lr=1e-2", "augment.copy=0.3", "augment.hints=0.2", "augment.typos=0",
        "train.log_every=100", "train.valid_every=null",
        *write_split(folder, "train", sentences(1500, 0)),
        *write_split(folder, "valid", sentences(24, 1)),
    ]  # fmt: skip
    for name, updates in {"learnt": 400, "random": 1}.items():
        assert main([*job, f"train.max_updates={updates}", f"run.dir={folder / name}"]) == 0
    return folder


@pytest.mark.filterwarnings("ignore:.*length cap")
def test_folded_capitals_are_as_long_as_their_lower_case(runs):
    model = seqtrain.load(runs / "learnt")
    line = "SLEEPS SINGS SLEEPS SINGS SLEEPS."
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*far longer")
        model.predict([line], split_sentences=False)
    with pytest.warns(UserWarning, match="far longer"):
        model.predict([line], split_sentences=False, fold_capitals=False)


def test_it_puts_items_in_their_places_and_keeps_capitals_and_paragraphs(runs):
    model = seqtrain.load(runs / "learnt")
    texts = [
        "Red https://a.example/B fox.",
        "RED FOX. OWL SINGS.",
        "Bee runs.  Owl <b>here</b>.",
        "🦊",
    ]
    assert model.predict(texts) == [
        "Der https://a.example/B xof.", "DER XOF. LWO SGNIS.", "Eeb snur.  Lwo <b>ereh</b>.", "🦊",
    ]  # fmt: skip
    assert model.predict("Red owl fox.", protect_patterns=[r"\bowl\b"]) == "Der owl xof."


@pytest.mark.skipif(not shutil.which("msgfmt"), reason="needs gettext")
@pytest.mark.parametrize("options", [{}, {"beam_size": 1}, {"sample": True}])
def test_gettext_accepts_even_an_untrained_models_translations(runs, options):
    model, catalogue = seqtrain.load(runs / "random"), polib.POFile()
    catalogue.metadata = {"Content-Type": "text/plain; charset=UTF-8"}
    for flag, messages in MESSAGES.items():
        for message, output in zip(messages, model.predict(messages, **options), strict=True):
            catalogue.append(polib.POEntry(msgid=message, msgstr=output, flags=[flag]))
    catalogue.save("out.po")
    checked = subprocess.run(["msgfmt", "--check-format", "out.po"], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr


def test_what_is_forced_is_counted_in_every_output_of_an_ensemble(runs, tmp_path, cli):
    icu = "{n, plural, one {# fox} other {# foxes}}"
    lines = write_lines(tmp_path / "in", [f"Red {icu} here. <b>Owl</b> 😀 now.", ""])
    result = cli(
        "predict",
        runs / "random",
        "--ensemble",
        runs / "random",
        "--input",
        lines,
        "decode.n_best=3",
    )
    hypotheses = json.loads(result.out.splitlines()[0])["hypotheses"]
    assert len({hypothesis["text"] for hypothesis in hypotheses}) == 3
    for text in (hypothesis["text"] for hypothesis in hypotheses):
        kept = ("{n, plural, one {", "} other {", "<b>", "</b>", "😀")
        assert [text.count(item) for item in kept] == [1] * 5
        assert (text.count("{"), text.count("}")) == (3, 3)
        assert text.count("#") == 2
        assert text.index("<b>") < text.index("</b>")
    assert "of 5 protected spans had to be forced" in result.err
    assert all("a forced span or term" in hypothesis["flags"] for hypothesis in hypotheses)


@pytest.mark.parametrize("run", ["learnt", "random"])
def test_a_glossarys_terms_are_used_and_reported(runs, tmp_path, cli, run):
    terms = write_lines(tmp_path / "terms.tsv", ["fox\tneerg", "bee\twon"])
    lines = write_lines(tmp_path / "in", ["Red fox runs.", "Owl sings."])
    result = cli("predict", runs / run, "--input", lines, f"decode.glossary={terms}")
    assert "neerg" in result.out.splitlines()[0] and "of 1 term (" in result.err
    if run == "learnt":
        assert result.out == "Der neerg snur.\nLwo sgnis.\n"
        assert (
            seqtrain.load(runs / run).predict("Red fox runs.", glossary=terms) == "Der neerg snur."
        )
    assert json.loads(cli("evaluate", runs / run, f"decode.glossary={terms}").out)["terms"] > 0


def test_a_plain_model_warns_of_paragraphs_splits_them_and_refuses_the_rest(
    trained, tmp_path, cli, refused
):
    model, paragraph = seqtrain.load(trained), "\n\n".join(["red fox", "owl sings"] * 6)
    with pytest.warns(UserWarning, match="decode.split_sentences=true"):
        model.predict(paragraph, split_sentences=False)
    split = model.predict(paragraph, split_sentences=True, max_input_length=8)
    assert split == "\n\n".join(model.predict(["red fox", "owl sings"]) * 6)
    assert "+recipe=robust_translation" in refused("predict", trained, "decode.protect=true")
    table = cli("evaluate", trained, "--robustness").out
    assert "| A URL | kept in 0 of 20" in table and "no way to ask" in table


def test_the_robustness_table_and_an_export_that_keeps_the_steps(runs, cli):
    rows = cli("evaluate", runs / "learnt", "--robustness").out.splitlines()[2:]
    table = dict(row.strip("| ").split(" | ") for row in rows)
    in_capitals = int(re.search(r"(\d+)% in capitals", table["The same in capitals"])[1])
    assert in_capitals >= 88  # all but the three of 24 that are too short to count as capitals
    assert all(table[name].startswith("kept in 24 of 24") for name in ("A URL", "An emoji"))
    assert "with 100% of the length" in table["Four sentences on a line"]
    exported = cli("export", runs / "learnt", "--format=ctranslate2", "--output=out")
    assert "decode.protect" in exported.out.splitlines()[0]  # which the bare program lacks
    write_lines(Path("terms.tsv"), ["fox\tlwo"])
    texts = [*(text for own in MESSAGES.values() for text in own), "RED FOX RUNS HERE. Fox 12 🦊."]
    for name in ("learnt", "random"):
        cli(
            "export",
            runs / name,
            "decode.glossary=terms.tsv",
            "--format=ctranslate2",
            f"--output={name}",
        )
        expected = seqtrain.load(runs / name).predict(texts, beam_size=1, glossary="terms.tsv")
        assert seqtrain.load(name).predict(texts, beam_size=1) == expected


def test_a_model_says_what_to_review_and_a_run_what_the_steps_cost(runs, tmp_path, cli, refused):
    texts = ["Red fox runs.", "Лиса бежит."]
    good, foreign = (found[0] for found in seqtrain.load(runs / "learnt").n_best(texts, 1))
    assert good.confidence > 80 and not good.flags
    assert (foreign.confidence, foreign.flags) == (0, ("an unknown script",))
    assert seqtrain.load(runs / "random").n_best(texts, 1)[0][0].confidence < 30

    page = write_lines(tmp_path / "a.md", [f"{text}\n" for text in texts])
    said = cli("translate", runs / "learnt", page, "--output=b.md", "--review-below=50").err
    assert "1 to review" in said and Path("b.md").read_text().count("<!-- review") == 1
    assert "0 to 100" in refused(
        "translate", runs / "learnt", page, "--output=c.md", "--review-below=0.5"
    )

    shouted = write_split(tmp_path, "valid", [(s.upper(), t.upper()) for s, t in sentences(24, 1)])
    data = [*write_split(tmp_path, "train", sentences(50, 0)), *shouted]
    start = [f"train.init_from={runs / 'learnt'}", "train.max_updates=1", "run.dir=run"]
    log = cli("+recipe=robust_translation", *start, *data).err
    assert float(re.search(r"steps on text against without: .*chrf (\S+)", log)[1]) > 30
