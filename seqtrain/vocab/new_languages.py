"""Give NLLB, mBART-50 or M2M100 the code of a further language, and the pieces of its script.

Their classes in transformers have fixed lists of codes, and number them after the vocabulary. So
the result is a plain tokenizer that spells out the same pipeline, with every old id in its place.
Each new piece holds a character that was unknown, so text that could be read keeps its tokens.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from seqtrain.errors import UserError
from seqtrain.vocab import hub
from seqtrain.vocab.fitting import MOST_ADDED
from seqtrain.vocab.pretrained import Pretrained
from seqtrain.vocab.vocabulary import Vocabulary

Merges = list[list[str]]
_SPACE = "\u2581"
_NEW_SCORE = -10.0  # of a piece in a unigram model. Equal scores choose the fewest
_NEVER = -1e4
_COMPARED = 2000


def with_languages(
    old: Pretrained,
    related: Mapping[str, str],
    codes: Sequence[str | None],
    texts: Sequence[str],
    most: int | None,
) -> Vocabulary:
    """`codes` are those of the source and the target, and `most` limits the new pieces."""
    inner = old.own_copy()
    mark = "__{}__".format if hasattr(inner, "lang_token_to_id") else str
    pieces = [piece or f"<unused {id}>" for id, piece in enumerate(old.pieces)]
    special = [*(pieces[id] for id in (*old.control_ids, old.unk_id)), *map(mark, related)]
    backend = inner.backend_tokenizer if hasattr(inner, "backend_tokenizer") else _converted(inner)
    learnt, merges = _script(backend, texts, set(pieces), MOST_ADDED if most is None else most)
    pieces += [*map(mark, related), *learnt]
    starts = {pieces.index(mark(new)): pieces.index(mark(related[new])) for new in related}
    sides = {}
    for side, role, code in zip(("source", "target"), ("text", "text_target"), codes, strict=True):
        plain = _plain(backend, pieces, merges, special, mark(code), inner)
        sides[side] = old.changed(plain, role, starting_rows=starts)
    _compare(old, sides["source"], texts[:: 1 + len(texts) // _COMPARED])
    return Vocabulary(sides)


def _converted(m2m100: Any) -> Any:
    """M2M100 cuts texts with SentencePiece, and numbers the pieces by a table of its own."""
    import tokenizers
    from sentencepiece import sentencepiece_model_pb2
    from transformers.convert_slow_tokenizer import generate_merges

    proto = vars(sentencepiece_model_pb2)["ModelProto"]()
    proto.ParseFromString(m2m100.sp_model.serialized_model_proto())
    scores = {each.piece: each.score for each in proto.pieces if each.piece in m2m100.encoder}
    model: Any = tokenizers.models.Unigram(list(scores.items()), 0)
    if proto.trainer_spec.model_type != proto.trainer_spec.UNIGRAM:
        ids = {piece: id for id, piece in enumerate(scores)}
        merges = generate_merges(ids, scores)
        model = tokenizers.models.BPE(ids, merges, unk_token=m2m100.unk_token, fuse_unk=True)
    steps = tokenizers.normalizers
    table = proto.normalizer_spec.precompiled_charsmap
    spaces = [steps.Replace(tokenizers.Regex(" {2,}"), " "), steps.Strip()]
    backend = tokenizers.Tokenizer(model)
    backend.normalizer = steps.Sequence([*([steps.Precompiled(table)] if table else []), *spaces])
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backend.decoder = tokenizers.decoders.Metaspace()
    return backend


def _script(
    backend: Any, texts: Sequence[str], known: set[str], most: int
) -> tuple[list[str], Merges]:
    """Learn pieces from the runs of unknown characters. Every such character is one."""
    import tokenizers

    normalize = backend.normalizer.normalize_str if backend.normalizer else str
    spelt = [re.sub(r"^|\s+", _SPACE, normalize(text)) for text in texts]
    unknown = sorted({char for text in spelt for char in set(text)} - known)
    if not unknown:
        return [], []
    runs = re.compile(f"{_SPACE}?[{re.escape(''.join(unknown))}]+")
    learner = tokenizers.Tokenizer(tokenizers.models.BPE())
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=most, min_frequency=2, show_progress=False)
    learner.train_from_iterator((run for text in spelt for run in runs.findall(text)), trainer)
    model = json.loads(learner.to_str())["model"]
    return [piece for piece in model["vocab"] if piece not in known], model["merges"]


def _plain(
    backend: Any, pieces: list[str], merges: Merges, special: list[str], code: str, like: Any
) -> Any:
    import tokenizers

    pipeline = json.loads(backend.to_str()) | {"added_tokens": [], "post_processor": None}
    model = pipeline["model"]
    if model["type"] == "BPE":
        model["vocab"] = {piece: id for id, piece in enumerate(pieces)}
        model["merges"] += merges
    else:
        scores = dict(model["vocab"])
        lacking = dict.fromkeys(special, _NEVER)
        model["vocab"] = [[p, scores.get(p, lacking.get(p, _NEW_SCORE))] for p in pieces]
        model["unk_id"] = pieces.index(like.unk_token)
    made = tokenizers.Tokenizer.from_str(json.dumps(pipeline))
    made.add_special_tokens(special)
    ends = [(mark, pieces.index(mark)) for mark in (code, like.eos_token)]
    made.post_processor = tokenizers.processors.TemplateProcessing(
        single=[code, "$A", like.eos_token], special_tokens=ends
    )
    roles = {name: mark for name, mark in like.special_tokens_map.items() if isinstance(mark, str)}
    return hub.transformers_package().PreTrainedTokenizerFast(
        tokenizer_object=made,
        model_input_names=like.model_input_names,
        extra_special_tokens=[mark for mark in special if mark not in roles.values()],
        **roles,
    )


def _compare(old: Pretrained, new: Pretrained, texts: Sequence[str]) -> None:
    for text in texts:
        ids = old.encode(text)
        if old.unk_id not in ids and new.encode(text) != ids:
            raise UserError(
                f"model.new_languages: this tokenizer cannot be extended, since {text[:60]!r} "
                "would get other tokens. Train under the code of a related language instead."
            )
