"""The names of what lies in a run folder and in a model folder."""

CONFIG = "config.yaml"
WEIGHTS = "model.safetensors"
OPTIMIZER = "optimizer.safetensors"
PLUG_INS = "plug-ins.safetensors"  # the states of callbacks, and of an optimizer of the user's
STATE = "state.json"
METRICS = "metrics.jsonl"
BEST = "best.json"
REPORT = "data_report.json"
GLOSSARY = "stored-glossary.jsonl"
FROZEN = "frozen"  # in a checkpoint's record: the hash of the weights that it leaves out
ENTRIES = (
    CONFIG, "train.log", METRICS, REPORT, "tensorboard", "checkpoints",
    "model", "vocab", "outputs", "profile",
)  # fmt: skip
