"""Write a fine-tuned model as transformers and sentence-transformers load it."""

import json
from pathlib import Path
from typing import Any

from seqtrain.config.fields import input_limits
from seqtrain.config.schema import ContrastiveConfig, PretrainedConfig
from seqtrain.errors import UserError
from seqtrain.folders.kinds import require_empty
from seqtrain.inference.loading import Loaded
from seqtrain.models.pretrained import CausalLM, PretrainedEncoder, Wrapper, merged
from seqtrain.storage import staged
from seqtrain.vocab.pretrained import Pretrained, transformers_package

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


def export_huggingface(loaded: Loaded, folder: Path) -> str:
    """Return a program that uses the exported model."""
    model, keys, source = loaded.model, loaded.config.model, loaded.vocabulary["source"]
    if not isinstance(model, Wrapper):
        raise UserError(
            f"transformers has no class for a {type(model).__name__}. Only model=pretrained can be "
            "exported to it."
        )
    assert isinstance(keys, PretrainedConfig) and isinstance(source, Pretrained)
    require_empty(folder)
    network, causal = merged(model.network), isinstance(model, CausalLM)
    with staged(folder) as partial:
        source.write_files(partial)
        if keys.decoder:
            model.target.write_files(partial / "decoder_tokenizer")
        if isinstance(model, PretrainedEncoder):
            _write_pooling(loaded, model, partial)
        else:
            network.generation_config = _generation(model.target, causal)
        network.save_pretrained(partial)
        for weights in partial.glob("*.safetensors"):  # safetensors makes them private
            weights.chmod(partial.stat().st_mode & 0o666)
    text = source.decode(source.encode(keys.prompt) + source.encode("Your text."))
    if isinstance(model, PretrainedEncoder):
        return _EMBEDDING.format(folder=str(folder), text=text)
    return _WRITING.format(
        auto_class="AutoModelForCausalLM" if causal else "AutoModelForSeq2SeqLM",
        folder=str(folder),
        target_folder='folder + "/decoder_tokenizer"' if keys.decoder else "folder",
        text=text + keys.separator * (causal and not loaded.config.data.block_size),
        beam_size=loaded.config.decode.beam_size,
        new_part="[inputs.input_ids.shape[1] :]" if causal else "",
    )


def _generation(target: Pretrained, causal: bool) -> Any:
    marks = {"eos_token_id": target.eos_id, "pad_token_id": target.eos_id}
    if not causal:
        names = ("decoder_start_token_id", "forced_bos_token_id")
        marks |= dict(zip(names, target.decoder_opening, strict=False))
    return transformers_package().GenerationConfig(**marks)


def _write_pooling(loaded: Loaded, model: PretrainedEncoder, folder: Path) -> None:
    config = loaded.config
    mean = not isinstance(config.task, ContrastiveConfig) or config.task.pooling == "mean"
    longest = input_limits(config, loaded.vocabulary)[config.data.sources[0]]
    modules = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    files = {
        "modules.json": [
            {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for n, (kind, path) in enumerate(modules.items())
        ],
        "sentence_bert_config.json": {"max_seq_length": len(model.opening) + longest + 1},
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
