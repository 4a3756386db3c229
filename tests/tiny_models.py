"""Tiny random Hugging Face models with their tokenizers, written without any network."""

import io
import json

import sentencepiece
import torch

from tests.support import WORDS

TEXTS = [" ".join(WORDS), " ".join(WORDS).upper(), *WORDS, *map(str.upper, WORDS)]
POSITIONS = 80
LANGUAGES = {
    "nllb": ("eng_Latn", "deu_Latn"),
    "mbart50": ("en_XX", "de_DE"),
    "m2m100": ("en", "de"),
}
TEMPLATE = (
    "{% for m in messages %}<turn>{{ m.role }}\n{{ m.content | trim }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
_LETTERS = sorted(set("".join(TEXTS)) - {" "})
_FAIRSEQ = ["<s>", "<pad>", "</s>", "<unk>"]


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


def _multilingual(kind, folder, paired):
    import transformers as hf

    keys = {**paired, "pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 2}
    pieces = [*_FAIRSEQ, "▁", *_LETTERS]
    if kind == "nllb":
        tokenizer = hf.NllbTokenizer(vocab={p: n for n, p in enumerate(pieces)}, merges=[])
    elif kind == "mbart50":
        words = [(f"▁{word}", -1.0) for word in TEXTS[2:]]
        tokenizer = hf.MBart50Tokenizer(vocab=[(p, -5.0) for p in pieces[1:]] + words)
        return tokenizer, hf.MBartForConditionalGeneration, keys
    else:
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(TEXTS), model_writer=model, model_type="char", minloglevel=2
        )
        (folder / "sentencepiece.bpe.model").write_bytes(model.getvalue())
        (folder / "vocab.json").write_text(json.dumps({p: n for n, p in enumerate(pieces)}))
        files = (str(folder / name) for name in ("vocab.json", "sentencepiece.bpe.model"))
        tokenizer = hf.M2M100Tokenizer(*files)
    return tokenizer, hf.M2M100ForConditionalGeneration, keys


def _whisper(folder, paired):
    """Its window is one second long."""
    import transformers as hf

    plain = json.loads(_tokenizer("$A").backend_tokenizer.to_str())["model"]
    marks = ["startoftranscript", "en", "zh", "de", "translate", "transcribe", "startoflm"]
    marks = [f"<|{mark}|>" for mark in (*marks, "startofprev", "nospeech", "notimestamps")]
    vocab = plain["vocab"] | {"<|endoftext|>": len(plain["vocab"])}
    tokenizer = hf.WhisperTokenizer(
        vocab=vocab, merges=list(map(tuple, plain["merges"])), extra_special_tokens=marks
    )
    ids, end = tokenizer.get_vocab(), tokenizer.eos_token_id
    hf.WhisperFeatureExtractor(chunk_length=1).save_pretrained(folder)
    special = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], end)
    special["decoder_start_token_id"] = ids[marks[0]]
    generation = hf.GenerationConfig(
        **special, is_multilingual=True, no_timestamps_token_id=ids[marks[-1]], max_length=40,
        lang_to_id={mark: ids[mark] for mark in marks[1:4]},
        task_to_id={mark[2:-2]: ids[mark] for mark in marks[4:6]},
        suppress_tokens=[ids["#"], *(ids[mark] for mark in marks)], begin_suppress_tokens=[end],
    )  # fmt: skip
    keys = {**paired, **special, "max_source_positions": 50, "max_target_positions": POSITIONS}
    del keys["max_position_embeddings"]
    return tokenizer, keys | {"suppress_tokens": None, "begin_suppress_tokens": None}, generation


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
    t5 = {"d_model": dim, "d_kv": 16, "d_ff": 2 * dim, "num_layers": 1, "num_heads": 2, **ids}
    t5["decoder_start_token_id"] = 0
    generation = None
    if kind in LANGUAGES:
        tokenizer, network, keys = _multilingual(kind, folder, paired)
    elif kind == "whisper":
        tokenizer, keys, generation = _whisper(folder, paired)
        network = hf.WhisperForConditionalGeneration
    elif kind == "chat":
        tokenizer = _tokenizer("$A", **marks, bos_token="<turn>", sep_token="<end>")
        tokenizer.chat_template = TEMPLATE
        network, keys = hf.LlamaForCausalLM, {**stacked, **ids, "max_position_embeddings": 300}
    elif kind == "lossy t5":  # with SentencePiece's handling of spaces and of new characters
        pieces = ["<pad>", "</s>", "<unk>", "▁", *_LETTERS, *(f"▁{word}" for word in WORDS)]
        tokenizer = hf.T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0)
        network, keys = hf.T5ForConditionalGeneration, t5
    elif kind == "t5":
        tokenizer, network = _tokenizer("$A </s>", **marks), hf.T5ForConditionalGeneration
        keys = t5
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
    elif kind in ("mamba", "rwkv"):
        tokenizer = _tokenizer("$A", **marks)
        network = hf.MambaForCausalLM if kind == "mamba" else hf.RwkvForCausalLM
        keys = {"hidden_size": dim, "num_hidden_layers": 2, **ids}
    elif kind == "llama":
        tokenizer = _tokenizer("<s> $A", **marks, bos_token="<s>")
        network, keys = hf.LlamaForCausalLM, {**stacked, **ids, "bos_token_id": 2}
    else:
        tokenizer, network = _tokenizer("$A", eos_token="<|end|>"), hf.GPT2LMHeadModel
        keys = {"n_embd": dim, "n_layer": 2, "n_head": 2, "n_positions": POSITIONS}
        keys |= {"bos_token_id": 0, "eos_token_id": 0}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        size = max([len(tokenizer) - 1, *getattr(tokenizer, "lang_code_to_id", {}).values()]) + 1
        network(network.config_class(vocab_size=size, **keys)).save_pretrained(folder)
    if generation:
        generation.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
