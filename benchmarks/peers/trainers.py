"""The command that makes each trainer train a workload, and how to read its progress."""

import json
import re
from pathlib import Path

import yaml

from benchmarks.peers.environments import python_of
from benchmarks.peers.workload import Workload, lines_of
from benchmarks.watch import SEQTRAIN

# Eole also drops out inside its feed-forward layers, which nobody else here does and no key stops.
EOLE = """
import torch, eole.modules.transformer_mlp as mlp
from eole.bin.main import main
build = mlp.MLP.__init__
def without_inner_dropout(self, *arguments, **options):
    build(self, *arguments, **options)
    self.dropout_1 = torch.nn.Identity()
mlp.MLP.__init__ = without_inner_dropout
main()
"""
# Each pattern matches a trainer's line for one update, and takes its real target tokens.
UPDATE_LINES = {
    "seqtrain": r"^train, update (\d+),",
    "eole": r"Step .* bsz: *\d+/ *(\d+)/",
    "transformers": r"^tokens (\d+)",
    "marian": r"Up\. \d+ .* @ ([\d,]+) after",
}


def seqtrain(work: Workload, run: Path, *keys: str) -> list[object]:
    names = ("dim", "ffn_dim", "encoder_layers", "decoder_layers", "heads", "dropout")
    return [
        *SEQTRAIN, "+recipe=translation", f"data={work.dataset}", f"vocab.path={work.folder}",
        *(f"model.{name}={getattr(work, name)}" for name in names), "data.test.limit=1",
        f"run.dir={run}", *keys,
    ]  # fmt: skip


def eole(work: Workload, run: Path, positions: str, **training: object) -> list[object]:
    corpus = {"path_src": "train.source", "path_tgt": "train.target"}
    pairs = len(lines_of(work.folder / "train.source"))
    config = {
        "data": {"corpus_1": {key: str(work.folder / name) for key, name in corpus.items()}},
        "src_vocab": str(work.folder / "counts"), "share_vocab": True, "seed": 1,
        "vocab_size_multiple": 8, "report_every": 1,
        "model": {
            "architecture": "transformer", "hidden_size": work.dim, "heads": work.heads,
            "transformer_ff": work.ffn_dim, "share_embeddings": True,
            "share_decoder_embeddings": True, "encoder": {"layers": work.encoder_layers},
            "decoder": {"layers": work.decoder_layers},
            "embeddings": {"word_vec_size": work.dim, "position_encoding_type": positions},
            # Eole cannot load a rotary model again unless one of these is not the default.
            **({"rope_config": {"rotary_theta": 10_001}} if positions == "Rotary" else {}),
        },
        "training": {
            "model_path": str(run), "world_size": 1, "gpu_ranks": [], "num_workers": 0,
            "self_attn_backend": "pytorch", "compute_dtype": "fp32", "bucket_size": pairs,
            "log_attention_entropy": False, "batch_type": "tokens", "normalization": "tokens",
            "batch_size": 2480, "optim": "adamw", "adam_beta2": 0.98, "learning_rate": 1e-3,
            "max_grad_norm": 1, "param_init_method": "xavier_uniform", "label_smoothing": 0.1,
            "dropout": [work.dropout], "attention_dropout": [0.0], **training,
        },
    }  # fmt: skip
    run.with_suffix(".yaml").write_text(yaml.safe_dump(config))
    return [python_of("eole"), "-c", EOLE, "train", "-config", run.with_suffix(".yaml")]


def marian(work: Workload, run: Path) -> list[object]:
    folder = work.folder
    return [
        python_of("marian").with_name("pymarian"), "train", "--type", "transformer",
        "--model", run.with_suffix(".npz"), "--vocabs", *[folder / "pieces.txt"] * 2,
        "--train-sets", folder / "train.source", folder / "train.target",
        "--dim-emb", work.dim, "--transformer-dim-ffn", work.ffn_dim,
        "--transformer-heads", work.heads, "--enc-depth", work.encoder_layers,
        "--dec-depth", work.decoder_layers, "--tied-embeddings-all",
        "--transformer-ffn-activation", "relu", "--transformer-preprocess", "n",
        "--transformer-postprocess", "da", "--transformer-postprocess-top", "n",
        "--transformer-dropout", work.dropout, "--label-smoothing", 0.1, "--clip-norm", 1,
        "--mini-batch-words", 2048, "--maxi-batch", 1000, "--max-length", 256,
        "--cpu-threads", 2, "--sync-sgd", "--workspace", 400, "--shuffle-in-ram",
        "--disp-freq", 1, "--disp-label-counts", "--cost-type", "ce-sum",
    ]  # fmt: skip


def throughput_command(name: str, work: Workload, run: Path) -> list[object]:
    if name == "seqtrain":
        return seqtrain(work, run, "optim=adamw", "batch.tokens=2200", "train.log_every=1")
    if name == "eole":
        return eole(work, run, "SinusoidalInterleaved")
    if name == "marian":
        return marian(work, run)
    script = Path(__file__).with_name("hf_trainer.py")
    return [python_of(name), script, work.folder, run, json.dumps(vars(work), default=str)]


def target_tokens(name: str, run: Path, lines: list[str]) -> list[int]:
    """The real target tokens of the updates that these lines report."""
    if name != "seqtrain":
        return [int(re.search(UPDATE_LINES[name], line)[1].replace(",", "")) for line in lines]
    rows = (run / "metrics.jsonl").read_text().splitlines()[: len(lines)]
    totals = [json.loads(row)["target_tokens"] for row in rows]
    return [after - before for before, after in zip([0, *totals], totals, strict=False)]
