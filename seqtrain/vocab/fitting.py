"""Change a published tokenizer so that its model can write what the training targets hold."""

from collections.abc import Sequence

from seqtrain.progress import count, log
from seqtrain.vocab.pretrained import GENERATION, Pretrained
from seqtrain.vocab.vocabulary import Vocabulary

MOST_ADDED = 1000
_TRIED = 2000


def able_to_write(source: Pretrained, target: Pretrained, texts: Sequence[str]) -> Vocabulary:
    """Add the characters that the targets lose, if both sides can then write them all alike."""
    new_target = target.extended(texts, MOST_ADDED, [])
    added = new_target.pieces[len(target) :]
    odd = [text for text in texts if "  " in text or not set(added).isdisjoint(text)][:_TRIED]
    if sum(map(new_target.can_write, odd)) > sum(map(target.can_write, odd)):
        new_source = new_target if source is target else source.extended(texts, MOST_ADDED, [])
        if new_source.pieces[len(source) :] == added:
            log.info(
                "the tokenizer loses parts of the targets, so it gets %s: %r. vocab.extend=0 "
                "leaves it as it is, as an export with --format peft needs",
                count(len(added), "character"), "".join(added[:40]),
            )  # fmt: skip
            return Vocabulary({"source": new_source, "target": new_target})
    return Vocabulary({"source": source, "target": target})


def without_suppressing(tokenizer: Pretrained, texts: Sequence[str]) -> Pretrained:
    """Whisper's settings rule out many signs, and an empty transcript."""
    settings = tokenizer.settings(GENERATION)
    written: set[int] = set()
    firsts: set[int] = set()
    for ids in map(tokenizer.encode, set(texts)):
        written.update(ids)
        firsts.add(ids[0] if ids else tokenizer.eos_id)
    changes = {
        key: [id for id in settings[key] if id not in needed]
        for key, needed in (("suppress_tokens", written), ("begin_suppress_tokens", firsts))
        if not needed.isdisjoint(settings.get(key) or ())
    }
    return tokenizer.changed(tokenizer.own_copy(), generation=changes) if changes else tokenizer
