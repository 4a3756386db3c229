"""Importing this makes a rank treat a tiny model as it would a large one."""

import seqtrain
from seqtrain.distributed import on_demand
from seqtrain.training import assemble

on_demand.MOST_HELD = 0
assemble._LARGE = 100

LENGTH = seqtrain.Metric("length", True, lambda _, outputs, __: [len(text) for text in outputs])
