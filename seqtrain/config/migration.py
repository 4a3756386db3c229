"""Give a stored config that lacks a newer key the behaviour that it had when it was written."""

from seqtrain.config.tree import Tree
from seqtrain.generation.config import EXTRA_LENGTH


def migrate(tree: Tree) -> None:
    """Change the content of a config.yaml in place."""
    tree["decode"].setdefault("extra_length", EXTRA_LENGTH)
    tree["decode"].setdefault("stopping", "exact")
    if "varies" not in tree:
        model, own_task = tree["model"], "_target_" in tree["task"]
        # Any dropout of 0, typed or not, switched off subword sampling and audio speeds.
        tree["varies"] = "_target_" in model or model.get("dropout") != 0
        if own_task and model.get("kind") == "conformer":  # its CTC head has never been trained
            model["ctc_weight"] = 0.0
