"""Write a fine-tuned model as transformers and sentence-transformers load it."""

import json
from pathlib import Path
from typing import Any

from seqtrain.models.config import Exported
from seqtrain.models.pretrained.config import PretrainedConfig, tokenizers
from seqtrain.models.pretrained.wrappers import merged
from seqtrain.vocab.pretrained import Pretrained, quietly, transformers_package

_WRITING = """\
from transformers import {auto_class}, AutoTokenizer

folder = {folder!r}
model = {auto_class}.from_pretrained(folder)
source = AutoTokenizer.from_pretrained(folder)
target = AutoTokenizer.from_pretrained({target_folder})
inputs = source({text!r}, return_tensors="pt", return_token_type_ids=False)
output = model.generate(**inputs, num_beams={beam_size}, max_new_tokens=20)[0]
print(target.decode(output{new_part}, skip_special_tokens=True))"""
_EMBEDDING = """\
from sentence_transformers import SentenceTransformer

print(SentenceTransformer({folder!r}).encode([{text!r}]))"""


def export_huggingface(keys: PretrainedConfig, exported: Exported, folder: Path) -> str:
    """Return a program that uses the exported model."""
    config, (source, target) = exported.config, tokenizers(exported.vocabulary)
    network, causal = merged(exported.model.network), keys.is_causal(config, exported.vocabulary)
    source.write_files(folder)
    if keys.decoder:
        target.write_files(folder / "decoder_tokenizer")
    if config.task.writes_text:
        network.generation_config = _generation(target, causal)
    else:
        _write_pooling(exported, folder)
    with quietly():
        network.save_pretrained(folder)
    for weights in folder.glob("*.safetensors"):  # safetensors makes them private
        weights.chmod(folder.stat().st_mode & 0o666)

    text = source.decode(source.encode(keys.prompt) + source.encode("Your text."))
    if not config.task.writes_text:
        return _EMBEDDING.format(folder=str(exported.name), text=text)
    if causal and not config.data.block_size:
        text += keys.separator
    return _WRITING.format(
        auto_class="AutoModelForCausalLM" if causal else "AutoModelForSeq2SeqLM",
        folder=str(exported.name),
        target_folder='folder + "/decoder_tokenizer"' if keys.decoder else "folder",
        text=text,
        beam_size=config.decode.beam_size,
        new_part="[inputs.input_ids.shape[1] :]" if causal else "",
    )


def _generation(target: Pretrained, causal: bool) -> Any:
    special = {"eos_token_id": target.eos_id, "pad_token_id": target.eos_id}
    if not causal:
        names = ("decoder_start_token_id", "forced_bos_token_id")
        special |= dict(zip(names, target.decoder_prefix_ids, strict=False))
    return transformers_package().GenerationConfig(**special)


def _write_pooling(exported: Exported, folder: Path) -> None:
    config, model = exported.config, exported.model
    mean = config.task.arguments().get("pooling", "mean") == "mean"
    longest = exported.input_limits[config.fields("predict").names[0]]
    modules = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    files = {
        "modules.json": [
            {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for n, (kind, path) in enumerate(modules.items())
        ],
        "sentence_bert_config.json": {"max_seq_length": len(model.prefix_ids) + longest + 1},
        "1_Pooling/config.json": {
            "word_embedding_dimension": model.dim,
            "pooling_mode_mean_tokens": mean,
            "pooling_mode_cls_token": not mean,
        },
    }
    for path in modules.values():
        (folder / path).mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=1))
