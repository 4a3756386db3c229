"""LibreTranslate's API, with its clients as they are published."""

import re
import tempfile
from pathlib import Path

import polib
import pytest
from deep_translator import LibreTranslator
from libretranslatepy import LibreTranslateAPI

import seqtrain
from tests.server.servers import in_this_process

EN_DE = {"source": "en", "target": "de"}


def test_libretranslatepy(server):
    client = LibreTranslateAPI(server.url)
    assert client.translate("süß fox", "en", "de") == "SÜSS FOX"
    assert client.languages() == [
        {"code": "de", "name": "German", "targets": []},
        {"code": "en", "name": "English", "targets": ["de"]},
    ]
    assert client.detect("Der Fuchs schläft heute im Garten.")[0]["language"] == "de"


def test_deep_translator(server):
    client = LibreTranslator("en", "de", api_key="none", custom_url=f"{server.url}/")
    assert client.translate_batch(["red fox", "owl sings"]) == ["RED FOX", "OWL SINGS"]


@pytest.mark.parametrize("name", ["export", "run"])
def test_a_list_gives_lists_with_what_python_gives(server, trained, name):
    texts = ["red fox", "", "owl 12 sings"]
    answer = server.http.post(
        "/translate", json={"q": texts, "model": name, "alternatives": 2}
    ).json()
    model = seqtrain.load(trained.parent / name)
    expected = [found[0] for found in model.n_best(texts, 1)]
    assert answer["translatedText"] == model.predict(texts)
    assert answer["confidence"] == pytest.approx([e.confidence for e in expected], abs=0.2)
    assert answer["flags"] == [[], [], ["changed digits"]]
    assert len(answer["alternatives"][0]) == 2 and "RED FOX" not in answer["alternatives"][0]
    assert server.http.post("/translate", json={"q": [], **EN_DE}).json() == {"translatedText": []}


def test_auto_reports_the_language_and_regions_do_not_matter(server):
    answer = server.http.post(
        "/translate", data={"q": "green owl sings here now", "target": "de-AT"}
    )
    assert answer.json()["detectedLanguage"]["language"] == "en"


def test_a_text_that_no_model_reads_is_flagged(server):
    german = "Der Hund läuft über die Straße, und die Kinder schauen ihm lange nach."
    answer = server.http.post("/translate", data={"q": german, "target": "de"}).json()
    assert answer["detectedLanguage"]["language"] == "de"
    assert "another language" in answer["flags"] and answer["confidence"] == 0


def test_a_form_repeats_a_field_for_a_list(server):
    answer = server.http.post("/translate", data={"q": ["red fox", "blue owl"], **EN_DE})
    assert answer.json()["translatedText"] == ["RED FOX", "BLUE OWL"]


def test_typed_languages_go_only_to_the_models_that_lack_them(zoo, exported):
    keys = ["data.source_language=cs", "data.target_language=pl"]
    with in_this_process([zoo.folder / "tagged", exported], *keys) as server:
        languages = {model.languages for model in server.catalogue.models}
    assert languages == {("en", "fr"), ("en", "ar"), ("cs", "pl")}


def test_html_keeps_its_markup_whatever_encoding_it_declares(server):
    page = '<meta charset="latin-1"><p title="">süß fox</p><script>red</script><p>red owl</p>'
    answer = server.http.post("/translate", json={"q": page, "format": "html", **EN_DE}).json()
    assert answer["translatedText"].endswith("<script>red</script><p>RED OWL</p>")
    assert ">SÜSS FOX<" in answer["translatedText"] and answer["confidence"] > 50


def test_a_file_comes_back_once_and_leaves_nothing_on_disk(server, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    content = 'msgid "red fox"\nmsgstr ""\n'
    answer = server.http.post("/translate_file", data=EN_DE, files={"file": ("../ü.po", content)})
    file = server.http.get(answer.json()["translatedFileUrl"])
    assert polib.pofile(file.text)[0].msgstr == "RED FOX"
    assert file.headers["content-disposition"].endswith("''%C3%BC.po")
    assert server.http.get(answer.json()["translatedFileUrl"]).status_code == 404
    broken = server.http.post("/translate_file", data=EN_DE, files={"file": ("a.json", "{")})
    assert broken.json()["error"].startswith("a.json") and not list(Path(tmp_path).iterdir())


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (EN_DE, "q: Field required"),
        ({"q": "a"}, "target is missing"),
        ({"q": "a", "source": "fr", "target": "de"}, "These are served: en to de"),
        ({"q": "a", "source": "", "target": "no such"}, "These are served: en to de"),
        ({"q": "a", "model": "run", "target": "fr"}, "run is en to de"),
        ({"q": "a", "format": "pdf", **EN_DE}, "format: "),
        ({"q": "fox " * 2400, **EN_DE}, "over the limit of 1,024 tokens"),
    ],
)
def test_a_bad_request_says_why(server, fields, message):
    answer = server.http.post("/translate", json=fields)
    assert answer.status_code == 400 and re.search(message, answer.json()["error"])


@pytest.mark.slow
def test_tags_that_name_languages_are_offered_as_them(zoo):
    targets = {entry["code"]: entry["targets"] for entry in zoo.http.get("/languages").json()}
    assert targets == {"ar": [], "en": ["ar", "fr"], "fr": []}
    model = seqtrain.load(zoo.folder / "tagged")
    for target, tag in {"fr": "2fr", "ar": "ar"}.items():
        answer = zoo.http.post(
            "/translate", json={"q": "red fox", "source": "en", "target": target}
        )
        assert answer.json()["translatedText"] == model.predict("red fox", tag=tag)
