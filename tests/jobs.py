"""A toy problem for each kind of job. Each gives the arguments that train on it."""

import json
import random

import numpy as np
import soundfile

from tests.support import WORDS, toy_pairs, write_lines
from tests.tiny_models import tiny_model

PITCHES = {"a": 300, "b": 700, "c": 1500, "d": 3000}
SIZE = ["model.dim=32", "model.encoder_layers=1", "model.decoder_layers=1"]


def translations(folder, number, seed):
    return [{"source": s, "target": t} for s, t in toy_pairs(number, seed, longest=3)]


def post_edits(folder, number, seed):
    """The target is the source's word and then the draft's."""
    pairs = (random.Random(f"{seed} {n}").sample(WORDS, 2) for n in range(number))
    return [{"source": a, "draft": b, "target": f"{a} {b}".upper()} for a, b in pairs]


def inflections(folder, number, seed):
    endings = {"N;PL": "ek", "N;SG;ACC(3,PL)": "ot", "V;PST": "ta"}
    chance = random.Random(seed)
    lemmas = ("".join(chance.choices("bdilmnru", k=chance.randint(2, 4))) for _ in range(number))
    rows = ((lemma, chance.choice(list(endings))) for lemma in lemmas)
    return [{"source": lemma, "features": f, "target": lemma + endings[f]} for lemma, f in rows]


def labelled(folder, number, seed):
    chance = random.Random(seed)
    texts = ["".join(chance.choices("acgt", k=chance.randint(2, 30))) for _ in range(number)]
    marks = chance.choices("xy", k=number)
    return [
        {"source": t[:2] + m + t, "target": f"has-{m}"} for t, m in zip(texts, marks, strict=True)
    ]


def tones(text, rate=16_000):
    times = np.arange(int(0.12 * rate)) / rate
    silence = np.zeros(int(0.08 * rate))
    notes = [p for letter in text for p in (np.sin(2 * np.pi * PITCHES[letter] * times), silence)]
    sound = 0.3 * np.concatenate([silence, *notes])
    return sound + np.random.default_rng(0).normal(0, 0.003, len(sound))


def recordings(folder, number, seed):
    chance = random.Random(seed)
    texts = ["".join(chance.choices(list(PITCHES), k=chance.randint(1, 4))) for _ in range(number)]
    for text in texts:
        soundfile.write(folder / f"{text}.wav", tones(text), 16_000)
    return [{"audio": f"{text}.wav", "target": text} for text in texts]


def conversations(folder, number, seed):
    """The reply is the fact in its own passage. The passages of the turns have other facts."""
    chance, rows = random.Random(seed), []
    for _ in range(number):
        turns = [
            " ".join(chance.choices(WORDS, k=chance.randint(1, 4)))
            for _ in range(chance.randint(1, 3))
        ]
        facts = [
            f"{chance.choice(WORDS[:3])} {chance.choice(WORDS[3:6])}" for _ in range(len(turns) + 1)
        ]
        passages = [
            " ".join([*chance.choices(WORDS[6:], k=chance.randint(0, 4)), f]) for f in facts
        ]
        rows.append({"turns": turns, "passages": passages, "target": facts[-1]})
    return rows


def chats(folder, number, seed):
    """The assistant repeats the user in capitals, for one or two turns."""
    pairs, rows = iter(toy_pairs(2 * number, seed, longest=1)), []
    for n in range(number):
        messages = [{"role": "system", "content": "now"}] * (n % 3 == 0)
        for said, reply in (next(pairs) for _ in range(1 + n % 2)):
            messages += [{"role": "user", "content": said}, {"role": "assistant", "content": reply}]
        rows.append({"messages": messages})
    return rows


def paraphrases(folder, number, seed):
    """A word in capitals means the same. Every row serves both training and evaluation."""
    chance, rows = random.Random(seed), []
    for n in range(number):
        words = chance.sample(WORDS, 4)
        anchor, same, other = (
            " ".join(words[:2]),
            " ".join(words[:2]).upper(),
            " ".join(words[2:]).upper(),
        )
        rows.append({
            "source": anchor, "positive": same, "negative": other * (n % 3 > 0),
            "sentence1": anchor, "sentence2": [other, same][n % 2], "score": n % 2,
        })  # fmt: skip
    return rows


def _pretrained(recipe, kind, *keys):
    return lambda folder: [f"+recipe={recipe}", f"model.name={tiny_model(folder, kind)}", *keys]


def _own(recipe, *keys):
    return lambda folder: [f"+recipe={recipe}", *SIZE, *keys]


def _joined(folder):
    return _pretrained("bert2gpt2", "bert", f"model.decoder={tiny_model(folder, 'gpt2')}")(folder)


_VARIANT = [
    "model.positions=learned", "model.norm_position=post", "model.tie_embeddings=false",
    "model.attention._target_=tests.plugins.research.Alibi", "task.metrics=[chrf,top3]",
    "model.feed_forward._target_=tests.plugins.research.FeedForward",
]  # fmt: skip
_MODULE = ["+recipe=translation", "vocab=word", "model._target_=tests.plugins.research.Masked"]
TRIPLES = "data.sources=[source,positive,negative]"
JOBS = {
    "transformer": (translations, _own("translation", "vocab=word")),
    "robust": (translations, _own("robust_translation", "augment.copy=0.3", "augment.upper=0")),
    "sources": (post_edits, _own("translation", "vocab=word", "data.sources=[source,draft]")),
    "lstm": (
        translations,
        _own("translation", "vocab=word", "model=lstm", "model.decoder_layers=2"),
    ),
    "classifier": (labelled, _own("char_classifier")),
    "t5": (translations, _pretrained("finetune_t5", "t5", "model.prompt=now")),
    "bart": (translations, _pretrained("finetune_t5", "bart", "model.prompt=")),
    "joined": (translations, _joined),
    "lm": (translations, _pretrained("finetune_lm", "gpt2")),
    "lora": (translations, _pretrained("finetune_lm", "llama", "model.lora_rank=4")),
    "chat": (chats, _pretrained("finetune_chat", "chat")),
    "whisper": (recordings, _pretrained("finetune_whisper", "whisper", "model.source_language=de")),
    "blocks": (translations, _pretrained("finetune_lm", "gpt2", "data.block_size=4")),
    "unsupervised": (paraphrases, _pretrained("simcse", "bert")),
    "supervised": (paraphrases, _pretrained("simcse", "bert", TRIPLES)),
    "speech": (recordings, _own("an4_asr", "model.ffn_dim=32")),
    "dialogue": (conversations, _own("cmu_dog_dialogue", "vocab=word", "model.draft_length=4")),
}


_NEW_LANGUAGE = [
    "model.source_language=eng_Latn", "model.target_language=hsb_Latn",
    "model.new_languages.hsb_Latn=deu_Latn",
]  # fmt: skip
# Those that only the table of options takes.
ALL_JOBS = JOBS | {
    "variant": (translations, _own("translation", "vocab=word", *_VARIANT)),
    "language": (translations, _pretrained("finetune_seq2seq", "nllb", *_NEW_LANGUAGE)),
    "module": (translations, lambda folder: _MODULE),
    "inflection": (inflections, _own("inflection")),
}


def write_table(path, rows):
    return write_lines(path, (json.dumps(row, ensure_ascii=False) for row in rows))


def job_of(name, folder, train=21, valid=7):
    """By default the last update of an epoch has one example."""
    make_rows, keys = ALL_JOBS[name]
    arguments = [*keys(folder), "model.dropout=0", "batch.sentences=10", "parallel.device=cpu"]
    for seed, (split, number) in enumerate({"train": train, "valid": valid}.items()):
        table = write_table(folder / f"{name}.{split}.jsonl", make_rows(folder, number, seed))
        arguments.append(f"data.{split}.path={table}")
    writes = make_rows is not paraphrases and name != "blocks"
    decoding = ["decode.beam_size=2", "decode.max_length=6", "task.metrics=[sequence_error,cer]"]
    decoding.append("train.best_by=loss")
    return [*arguments, "train.log_every=1", *decoding * writes]
