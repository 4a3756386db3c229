import shutil
import sys

import ctranslate2
import pytest
import sentencepiece
import torch

import seqtrain
from seqtrain.models.encoder_decoder import EncoderDecoder
from seqtrain.models.transformer import Transformer
from seqtrain.store.files import FORMAT
from tests.support import toy_pairs, trainer_for

SOURCES, TARGETS = map(list, zip(*toy_pairs(40, seed=9), strict=True))
ODD = ["purple cow", "😀", "<s> ▁ </s>", "fox " * 40]


@pytest.fixture(scope="module")
def model(trained):
    return seqtrain.load(trained)


def test_train_and_load_are_quiet_and_work_twice(job, capfd):
    runs = [seqtrain.train("translation", [*job[1:], "train.max_updates=2"]) for _ in range(2)]
    assert runs[0].dir != runs[1].dir
    assert runs[0].metrics[-1] == runs[1].metrics[-1]
    assert seqtrain.load(runs[0]).score(["fox"], ["FOX"])[0] < 0
    assert capfd.readouterr() == ("", "")
    with pytest.raises(seqtrain.UserError, match=r"batch\.tokens"):
        seqtrain.train("translation", ["batch.token=1"])


def test_strings_in_and_strings_out(model):
    assert model.predict("red fox") == "RED FOX"
    assert model.predict([" red fox", "", "  ", "su\u0308ß"]) == ["RED FOX", "", "", "SÜSS"]
    assert model.predict([]) == []
    with pytest.raises(seqtrain.UserError, match="source 2 is a NoneType"):
        model.predict(["fox", None])
    with pytest.raises(seqtrain.UserError, match=r"decode\.beam_size"):
        model.predict(["fox"], beam=3)


@pytest.mark.parametrize(
    "options", [{}, {"beam_size": 1}, {"sample": True, "temperature": 2.0}, {"mbr": 4}]
)
def test_outputs_do_not_depend_on_batching_or_devices(trained, model, options):
    expected = model.predict(SOURCES + ODD, **options)
    assert (
        seqtrain.load(trained, device="cpu", devices=3).predict(SOURCES + ODD, **options)
        == expected
    )
    alone = [model.predict([""] * n + [line], **options)[n] for n, line in enumerate(SOURCES + ODD)]
    assert alone == expected


def test_samples_depend_on_the_seed(model):
    options = {"sample": True, "temperature": 3.0, "max_length": 50}
    assert model.predict(SOURCES, seed=1, **options) != model.predict(SOURCES, seed=2, **options)


def test_the_cache_gives_what_recomputing_gives(model, monkeypatch):
    expected = model.predict(SOURCES + ODD)
    monkeypatch.setattr(Transformer, "start", EncoderDecoder.start)
    assert model.predict(SOURCES + ODD) == expected


def test_the_searchs_own_scores_are_those_of_teacher_forcing(job):
    trainer = trainer_for([*job, "decode.n_best=3", "decode.beam_size=3"])
    task, examples = trainer.replica.task.eval(), trainer.valid[None].examples(range(7))
    with torch.no_grad():
        for example, found in zip(examples, task.generator._search(examples), strict=True):
            for hypothesis in found:
                pair = seqtrain.Example(0, {**example.ids, "target": hypothesis.ids})
                [gold] = task.generator.log_probs([pair])
                assert gold == pytest.approx(hypothesis.log_prob, abs=1e-4)


def test_score_equals_the_scores_in_n_best_lists(model):
    for source, hypotheses in zip(SOURCES, model.n_best(SOURCES, 4), strict=True):
        texts, scores = [h.text for h in hypotheses], [h.score for h in hypotheses]
        assert len(set(texts)) == 4
        assert scores == sorted(scores, reverse=True)
        assert model.score([source] * 4, texts) == pytest.approx(
            [h.log_prob for h in hypotheses], abs=1e-4
        )
        assert scores == pytest.approx([sum(h.token_log_probs) / len(h.tokens) for h in hypotheses])


def test_prefixes_and_blocked_repeats(model):
    assert model.predict("red fox", prefix="OWL").startswith("OWL")
    first, second = model.predict(["red fox"] * 2, prefixes=["BEE", ""])
    assert (first[:3], second) == ("BEE", "RED FOX")
    assert model.predict("fox fox fox", no_repeat_ngram=1).split().count("FOX") == 1


@pytest.mark.parametrize("split_sentences", [False, True])
def test_long_input_is_refused_unless_cutting_is_asked_for(model, split_sentences):
    inputs = ["fox", "red fox runs now"]
    keys = {"max_input_length": 2, "split_sentences": split_sentences}
    with pytest.raises(seqtrain.UserError, match="input 2: longer than"):
        model.predict(inputs, **keys)
    with pytest.warns(UserWarning, match="1 (input|sentence) was cut"):
        assert model.predict(inputs, **keys, too_long="truncate") == ["FOX", "RED FOX"]


def test_an_ensemble_averages_probabilities(trained, model, job):
    keys = [key for key in job[1:] if not key.startswith("vocab")]
    other = seqtrain.train("translation", [*keys, f"vocab.path={trained}", "train.max_updates=1"])
    each = [
        torch.tensor(m.n_best(["fox"], 1, prefix="FOX", max_length=1)[0][0].token_log_probs)
        for m in (model, seqtrain.load(other))
    ]
    both = seqtrain.load([trained, other]).n_best(["fox"], 1)[0][0]
    assert both.text == "FOX"
    assert both.token_log_probs == pytest.approx(
        ((each[0].exp() + each[1].exp()) / 2).log().tolist(), abs=1e-5
    )
    alien = seqtrain.train("translation", [*job[1:], "train.max_updates=1"])
    with pytest.raises(seqtrain.UserError, match="another vocabulary"):
        seqtrain.load([trained, alien])


def test_a_model_folder_needs_nothing_else(tmp_path, job, monkeypatch):
    monkeypatch.setenv("SEQTRAIN_CACHE", str(tmp_path / "cache"))
    run = seqtrain.train("translation", [*job[1:], "train.max_updates=30", "vocab=char"])
    expected = seqtrain.load(run).score(SOURCES, TARGETS)
    shutil.move(run.dir / "model", tmp_path / "moved")
    for path in [tmp_path / "runs", tmp_path / "cache"]:
        shutil.rmtree(path)
    for path in [*tmp_path.glob("train.*"), *tmp_path.glob("valid.*")]:
        path.unlink()
    assert seqtrain.load("moved").score(SOURCES, TARGETS) == expected


@pytest.mark.parametrize("name", ["config.yaml", "vocab.json", "shared.spm", "model.safetensors"])
@pytest.mark.parametrize("kept", [None, 0, 0.5])
def test_a_damaged_folder_names_its_file(tmp_path, trained, name, kept):
    path = shutil.copytree(trained / "model", tmp_path / "copy") / name
    content = path.read_bytes()
    path.unlink() if kept is None else path.write_bytes(content[: int(kept * len(content))])
    with pytest.raises(seqtrain.UserError, match=f"{name} is missing or damaged"):
        seqtrain.load("copy")


def test_a_newer_format_is_refused(tmp_path, trained):
    path = shutil.copytree(trained / "model", tmp_path / "copy") / "config.yaml"
    path.write_text(path.read_text().replace(f"format: {FORMAT}", "format: 99\nnew_section: 1"))
    with pytest.raises(seqtrain.UserError, match=r"format 99.*Upgrade"):
        seqtrain.load("copy")


def test_ctranslate2_gives_the_same_greedy_output(trained, model, cli, capfd):
    snippet = cli("export", trained, "--format=ctranslate2", "--output=ct2").out
    source, target = (
        sentencepiece.SentencePieceProcessor(f"ct2/{side}.spm") for side in ("source", "target")
    )
    results = ctranslate2.Translator("ct2").translate_batch(
        source.encode(SOURCES, out_type=str), beam_size=1, return_scores=True, length_penalty=0
    )
    outputs = [target.decode(result.hypotheses[0]) for result in results]
    assert outputs == model.predict(SOURCES, beam_size=1)
    assert [result.scores[0] for result in results] == pytest.approx(
        model.score(SOURCES, outputs), abs=1e-3
    )
    exec(snippet.replace("Your text.", "red fox"), {})
    assert capfd.readouterr().out == "RED FOX\n"


def test_int8_is_smaller_and_still_translates(tmp_path, trained, cli, capfd):
    exec(
        cli("export", trained, "--format=ctranslate2", "--output=ct2", "--int8").out.replace(
            "Your text.", "owl"
        ),
        {},
    )
    assert capfd.readouterr().out == "OWL\n"
    assert ctranslate2.Translator("ct2").compute_type.startswith("int8")


def test_what_cannot_be_exported_is_refused(trained, job, cli, refused, monkeypatch):
    cli(*job, "train.max_updates=1", "run.dir=words")
    assert "not SentencePiece" in refused("export", "words", "--format=ctranslate2", "--output=ct2")
    assert "already exists" in refused("export", trained, "--format=ctranslate2", "--output=words")
    monkeypatch.setitem(sys.modules, "ctranslate2.specs", None)
    assert "pip install '.[export]'" in refused(
        "export", trained, "--format=ctranslate2", "--output=ct2"
    )


def test_a_model_loads_inside_one_rank_of_torchrun(trained, monkeypatch):
    for name, value in {"RANK": "0", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    assert seqtrain.load(trained).predict("owl") == "OWL"
