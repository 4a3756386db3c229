"""Tiny random Hugging Face models with their tokenizers, written without any network."""

import io
import json

import sentencepiece
import torch

from tests.support import WORDS

TEXTS = [" ".join(WORDS), " ".join(WORDS).upper(), *WORDS, *map(str.upper, WORDS)]
POSITIONS = 80


def _tokenizer(template, **marks):
    import tokenizers
    import transformers

    bytewise = tokenizers.pre_tokenizers.ByteLevel
    inner = tokenizers.Tokenizer(tokenizers.models.BPE())
    inner.pre_tokenizer = bytewise(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    special = list(dict.fromkeys(marks.values()))
    trainer = tokenizers.trainers.BpeTrainer(
        special_tokens=special, initial_alphabet=bytewise.alphabet(), show_progress=False
    )
    inner.train_from_iterator([*TEXTS, *(" " + text for text in TEXTS)], trainer)
    inner.post_processor = tokenizers.processors.TemplateProcessing(
        single=template, special_tokens=[(mark, inner.token_to_id(mark)) for mark in special]
    )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, **marks)


def _marian_tokenizer(folder):
    import transformers

    pieces = ["<pad>", "</s>", "<unk>"]
    for side, texts in (("source", WORDS), ("target", map(str.upper, WORDS))):
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts), model_writer=model, model_type="word",
            hard_vocab_limit=False, minloglevel=2,
        )  # fmt: skip
        (folder / f"{side}.spm").write_bytes(model.getvalue())
        processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
        pieces += map(processor.id_to_piece, range(3, len(processor)))
    (folder / "vocab.json").write_text(json.dumps({piece: n for n, piece in enumerate(pieces)}))
    files = (str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))
    return transformers.MarianTokenizer(*files)


def tiny_model(parent, kind, dim=32):
    """Write a model of this kind, and return its folder."""
    import transformers as hf

    folder = parent / f"tiny-{kind}"
    if folder.exists():
        return folder
    folder.mkdir()
    marks = {"pad_token": "<pad>", "eos_token": "</s>"}
    ids = {"pad_token_id": 0, "eos_token_id": 1}
    paired = {"d_model": dim, "max_position_embeddings": POSITIONS, **ids}
    for name, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 2 * dim}.items():
        paired |= {f"encoder_{name}": value, f"decoder_{name}": value}
    stacked = {
        "hidden_size": dim, "num_hidden_layers": 1, "num_attention_heads": 2,
        "intermediate_size": 2 * dim, "max_position_embeddings": POSITIONS,
    }  # fmt: skip
    if kind == "t5":
        tokenizer, network = _tokenizer("$A </s>", **marks), hf.T5ForConditionalGeneration
        keys = {"d_model": dim, "d_kv": 16, "d_ff": 2 * dim, "num_layers": 1, "num_heads": 2, **ids}
        keys["decoder_start_token_id"] = 0
    elif kind == "bart":
        tokenizer = _tokenizer("<s> $A </s>", **marks, bos_token="<s>")
        network = hf.BartForConditionalGeneration
        keys = {**paired, "bos_token_id": 2, "decoder_start_token_id": 1}
    elif kind == "marian":
        tokenizer, network = _marian_tokenizer(folder), hf.MarianMTModel
        keys = {**paired, "decoder_start_token_id": 0}
    elif kind == "bert":
        tokenizer = _tokenizer(
            "[CLS] $A [SEP]", pad_token="[PAD]", cls_token="[CLS]", sep_token="[SEP]"
        )
        network, keys = hf.BertModel, stacked
    elif kind == "llama":
        tokenizer = _tokenizer("<s> $A", **marks, bos_token="<s>")
        network, keys = hf.LlamaForCausalLM, {**stacked, **ids, "bos_token_id": 2}
    else:
        tokenizer, network = _tokenizer("$A", eos_token="<|end|>"), hf.GPT2LMHeadModel
        keys = {"n_embd": dim, "n_layer": 2, "n_head": 2, "n_positions": POSITIONS}
        keys |= {"bos_token_id": 0, "eos_token_id": 0}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network(network.config_class(vocab_size=len(tokenizer), **keys)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
