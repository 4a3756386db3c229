import numpy as np
import pytest

from seqtrain.text.output import Output, StepCounts
from seqtrain.text.review import Confidence, Reviewer


@pytest.mark.parametrize(
    ("source", "output", "flags"),
    [
        ("It costs 1,044.50", Output("Es kostet 1.044,50"), ()),
        ("Page 12", Output("صفحة ١٢"), ()),
        ("Page 12", Output("Seite 21"), ("changed digits",)),
        ("A man", Output("Ein Mann mit einem mit einem mit einem"), ("a repeat",)),
        ("No file", Output("Datei »%s« fehlt"), ("a made-up placeholder",)),
        ("Half of {n}", Output("Die Hälfte von {n} (%)"), ()),
        ("no no no", Output("nein nein nein"), ()),
        ("A man", Output("Ein", capped=True), ("the length cap",)),
        ("A man", Output("Ein", counts=StepCounts(forced_terms=1)), ("a forced span or term",)),
        ("Привет мир", Output("Привет мир"), ("an unknown script",)),
        ("5 µs https://a.org/Заглавная_страница", Output("5 µs"), ()),
        ("The number π is long", Output("Die Zahl π ist lang"), ()),
    ],
)
def test_flags(source, output, flags):
    assert Reviewer(scripts=["LATIN"])(source, output).flags == flags


def test_the_confidence_is_the_score_to_expect():
    random = np.random.default_rng(0)

    def example(chance):
        output = Output("ein roter Fuchs", log_prob=5 * np.log(chance), tokens=5)
        return "a red fox", output, 80 * chance + random.normal(0, 5)

    confidence = Confidence.fit([example(chance) for chance in random.uniform(0.1, 1, 500)])
    for chance in (0.2, 0.5, 0.9):
        assert confidence.of(*example(chance)[:2]) == pytest.approx(80 * chance, abs=3)
    assert Confidence.fit([example(0.5)] * 9) is None
