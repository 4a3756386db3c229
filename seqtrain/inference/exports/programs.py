"""The programs that show how to use the export of a pretrained model."""

from dataclasses import dataclass

from seqtrain.inference.exports.exported import Exported
from seqtrain.models.pretrained.config import tokenizers
from seqtrain.models.pretrained.whisper import Whisper
from seqtrain.models.pretrained.wrappers import CausalLM, ChatLM, PretrainedEncoder
from seqtrain.training.limits import max_output_positions
from seqtrain.vocab.pretrained import Pretrained

_GENERATE = """\
source = transformers.AutoTokenizer.from_pretrained(folder)
target = transformers.AutoTokenizer.from_pretrained({target_folder})
inputs = {inputs}
output = model.generate(
    **inputs, num_beams={beams}, do_sample=False, max_new_tokens={cap}{rules}
)[0]
ids = output[{skipped}:]
print(target.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False))"""
_CONVERTED = """\
source = transformers.AutoTokenizer.from_pretrained(folder + "/tokenizer")
inputs = {inputs}
tokens = source.convert_ids_to_tokens(inputs["input_ids"][0].tolist())
{search}
print(source.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False))"""
_TRANSLATE = """\
result = ctranslate2.Translator(folder).translate_batch(
    [tokens], target_prefix=[{prefix!r}], beam_size={beams}, max_decoding_length={cap}{rules}
)
ids = source.convert_tokens_to_ids(result[0].hypotheses[0][{skipped}:])"""
_CONTINUE = """\
result = ctranslate2.Generator(folder).generate_batch(
    [tokens], beam_size={beams}, max_length={cap}, end_token={ends}, include_prompt_in_result=False
)
ids = result[0].sequences_ids[0]"""
_TEXT = 'source({text!r}, return_tensors="pt", return_token_type_ids=False)'
_CHAT = """source.apply_chat_template(
    [{"role": "user", "content": "Your text."}], add_generation_prompt=True, return_tensors="pt"
)"""
_EMBED = """\
from sentence_transformers import SentenceTransformer

print(SentenceTransformer(folder).encode([{text!r}]))"""
_FEATURES = """\
processor = transformers.WhisperProcessor.from_pretrained({folder})
samples = [0.0] * 16_000  # yours: mono, at 16 kHz
features = processor(samples, sampling_rate=16_000, return_tensors="pt").input_features
"""
_TRANSCRIBE = """\
ids = model.generate(input_features=features.to(model.dtype), num_beams={beams})[0]
print(processor.decode(ids, skip_special_tokens=True).strip())"""
_TRANSCRIBE_CONVERTED = """\
view = ctranslate2.StorageView.from_array(features.contiguous().numpy())
result = ctranslate2.models.Whisper(folder).generate(view, [{prompt}], beam_size={beams})
print(processor.decode(result[0].sequences_ids[0], skip_special_tokens=True).strip())"""


@dataclass(frozen=True)
class Usage:
    """The parts of a program that uses an export. They may refer to `folder`.

    Attributes:
        with_transformers: The lines that follow the loading of `model`.
        with_ctranslate2: The lines that follow the imports, if it can write text there.
    """

    with_transformers: str
    with_ctranslate2: str | None = None


def usage_of(exported: Exported) -> Usage:
    model = exported.model
    decode = exported.config.decode
    if isinstance(model, Whisper):
        return _transcribing(model, decode.beam_size)
    text = _prompted(model.prompt, "Your text.", tokenizers(exported.vocabulary)[0])
    if isinstance(model, PretrainedEncoder):
        return Usage(_EMBED.format(text=text))
    cap = _cap(exported)
    if isinstance(model, CausalLM):
        return _continuing(model, text, decode.beam_size, cap)
    return _translating(exported, text, decode.beam_size, cap)


def _cap(exported: Exported) -> str:
    """The longest output, as an expression of `inputs`. It is that of `predict`."""
    model = exported.model
    decode = exported.config.decode
    special = len(model.prefix_ids) + (
        len(model.separator_ids) if isinstance(model, CausalLM) else 1
    )
    length = f'(inputs["input_ids"].shape[1] - {special})'
    cap = f"math.ceil({decode.max_length_ratio} * {length}) + {decode.extra_length}"
    cap = str(
        decode.max_length or (f"max({cap}, {decode.min_length})" if decode.min_length else cap)
    )
    most = max_output_positions(exported.config, exported.vocabulary)
    return cap if most is None else f"min({most}, {cap})"


def _transcribing(model: Whisper, beams: int) -> Usage:
    converted = _TRANSCRIBE_CONVERTED.format(prompt=model.decoder_prefix_ids, beams=beams)
    return Usage(
        _FEATURES.format(folder="folder") + _TRANSCRIBE.format(beams=beams),
        _FEATURES.format(folder='folder + "/tokenizer"') + converted,
    )


def _continuing(model: CausalLM, text: str, beams: int, cap: str) -> Usage:
    inputs = _TEXT.format(text=text + model.separator)
    ends = [model.target.eos_id]
    if isinstance(model, ChatLM):
        inputs = _CHAT
        ends += sorted(model.target.chat.other_end_ids)
    parts = {"inputs": inputs, "beams": beams, "cap": cap}
    generate = _GENERATE.format(
        target_folder="folder", skipped='inputs["input_ids"].shape[1]', rules="", **parts
    )
    search = _CONTINUE.format(ends=ends, **parts)
    return Usage(generate, _CONVERTED.format(search=search, **parts))


def _translating(exported: Exported, text: str, beams: int, cap: str) -> Usage:
    target = exported.model.target
    forced = len(target.decoder_prefix_ids)  # all but the first count among the new tokens
    parts = {
        "inputs": _TEXT.format(text=text),
        "beams": beams,
        "cap": f"{cap} + {forced - 1}" if forced > 1 else cap,
    }
    decode = exported.config.decode

    def rules(name_of_least: str) -> str:
        least = decode.min_length and decode.min_length + forced - 1
        values = {name_of_least: least, "no_repeat_ngram_size": decode.no_repeat_ngram}
        return "".join(f", {name}={value}" for name, value in values.items() if value)

    generating = parts | {"skipped": forced, "rules": rules("min_new_tokens")}
    if exported.config.model.arguments()["decoder"]:
        own_folder = 'folder + "/decoder_tokenizer"'
        return Usage(_GENERATE.format(target_folder=own_folder, **generating))
    prefix = [target.pieces[id] for id in target.prefix_ids]
    search = _TRANSLATE.format(
        prefix=prefix, skipped=len(prefix), rules=rules("min_decoding_length"), **parts
    )
    generate = _GENERATE.format(target_folder="folder", **generating)
    return Usage(generate, _CONVERTED.format(search=search, **parts))


def _prompted(prompt: str, text: str, tokenizer: Pretrained) -> str:
    """Training encodes the two apart, and only some tokenizers then put a space between them."""
    apart = tokenizer.encode(prompt) + tokenizer.encode(text)
    has_space = prompt and tokenizer.encode(f"{prompt} {text}") == apart
    return f"{prompt} {text}" if has_space else prompt + text
