"""The programs that show how to use the exports of `model=pretrained`."""

from seqtrain.inference.exports.pretrained import Usage
from seqtrain.models.config import Exported
from seqtrain.models.pretrained.config import PretrainedConfig, tokenizers
from seqtrain.vocab.pretrained import Pretrained

_GENERATE = """\
source = transformers.AutoTokenizer.from_pretrained(folder)
target = transformers.AutoTokenizer.from_pretrained({target_folder})
inputs = {inputs}
output = model.generate(**inputs, num_beams={beams}, do_sample=False, max_new_tokens={cap})[0]
print(target.decode(output[{skipped}:], skip_special_tokens=True))"""
_CONVERTED = """\
source = transformers.AutoTokenizer.from_pretrained(folder + "/tokenizer")
inputs = {inputs}
tokens = source.convert_ids_to_tokens(inputs["input_ids"][0].tolist())
{search}
print(source.decode(ids, skip_special_tokens=True))"""
_TRANSLATE = """\
result = ctranslate2.Translator(folder).translate_batch(
    [tokens], target_prefix=[{prefix!r}], beam_size={beams}, max_decoding_length={cap}
)
ids = source.convert_tokens_to_ids(result[0].hypotheses[0][{skipped}:])"""
_CONTINUE = """\
result = ctranslate2.Generator(folder).generate_batch(
    [tokens], beam_size={beams}, max_length={cap}, end_token=[{end}], include_prompt_in_result=False
)
ids = result[0].sequences_ids[0]"""
_TEXT = 'source({text!r}, return_tensors="pt", return_token_type_ids=False)'
_CHAT = """source.apply_chat_template(
    [{"role": "user", "content": "Your text."}], add_generation_prompt=True, return_tensors="pt"
)"""
_EMBED = """\
from sentence_transformers import SentenceTransformer

print(SentenceTransformer(folder).encode([{text!r}]))"""
_SHORT_OUTPUT = 20  # tokens, which fit the positions of any model


def usage_of(keys: PretrainedConfig, exported: Exported) -> Usage:
    config, (source, target) = exported.config, tokenizers(exported.vocabulary)
    text = _prompted(keys.full_prompt(source), "Your text.", source)
    if not config.task.writes_text:
        return Usage("AutoModel", _EMBED.format(text=text))
    causal = keys.is_causal(config, exported.vocabulary)
    if causal and not config.data.block_size:
        text += keys.separator
    inputs = _CHAT if config.task.uses_chat_template else _TEXT.format(text=text)
    cap = config.decode.max_length or _SHORT_OUTPUT + int(config.decode.extra_length)
    cap = min(cap, exported.input_limits["target"])
    if not causal:  # a forced language token or BOS counts among the new tokens
        cap += len(target.decoder_prefix_ids) - 1
    search = {"beams": config.decode.beam_size, "cap": cap}
    generate = _GENERATE.format(
        target_folder='folder + "/decoder_tokenizer"' if keys.decoder else "folder",
        inputs=inputs,
        skipped='inputs["input_ids"].shape[1]' if causal else len(target.decoder_prefix_ids),
        **search,
    )
    if causal:
        lines = _CONTINUE.format(end=target.eos_id, **search)
        return Usage(
            "AutoModelForCausalLM", generate, _CONVERTED.format(inputs=inputs, search=lines)
        )
    prefix = [target.pieces[id] for id in target.prefix_ids]
    lines = _TRANSLATE.format(prefix=prefix, skipped=len(prefix), **search)
    converted = None if keys.decoder else _CONVERTED.format(inputs=inputs, search=lines)
    return Usage("AutoModelForSeq2SeqLM", generate, converted)


def _prompted(prompt: str, text: str, tokenizer: Pretrained) -> str:
    """Training encodes the two apart, and only some tokenizers then put a space between them."""
    apart = tokenizer.encode(prompt) + tokenizer.encode(text)
    has_space = prompt and tokenizer.encode(f"{prompt} {text}") == apart
    return f"{prompt} {text}" if has_space else prompt + text
