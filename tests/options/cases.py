"""Cases in which the values of the table meet."""

import itertools

import covertable

from tests.options.table import COSTLY, NOT_IN_STAGES, OPTIONS, PLAIN, REFUSED


def covering(strength):
    """Every combination of this many values is in some case, unless it is refused."""
    constraints = [
        {"operator": "not", "condition": {"operator": "and", "conditions": [
            {"operator": "in", "left": option, "values": values}
            for option, values in refusal.values.items()
        ]}}
        for refusal in REFUSED
    ]  # fmt: skip
    rare = {
        option: {list(OPTIONS[option]).index(value): 0 for value in values.split()}
        for option, values in COSTLY.items()
    }
    factors = {option: list(values) for option, values in OPTIONS.items()}
    found = covertable.make(
        factors, strength, salt="seqtrain", constraints=constraints, weights=rare
    )
    return [{option: case[option] for option in OPTIONS} for case in found]


def for_stages():
    """Each value that goes with `train.in_stages` is in one of these, if it is the run's own."""
    left_out = NOT_IN_STAGES | {"ranks": "2 3", "interruption": "signal crash", "compile": "yes"}
    values = {
        option: [value for value in values if value not in left_out.get(option, "").split()]
        for option, values in OPTIONS.items()
    }
    for number in range(max(map(len, values.values()))):
        case = {option: own[number % len(own)] for option, own in values.items()}
        yield case | {"schedule": "linear"} if case["limit"] == "plateau" else case


def refused_pairs():
    """Each pair of values that does not go together, with its message."""
    for refusal in REFUSED:
        for values in itertools.product(*refusal.values.values()):
            yield dict(zip(refusal.values, values, strict=True)), refusal.message


def name_of(case):
    unusual = (f"{option}={value}" for option, value in case.items() if value != PLAIN[option])
    return ",".join(unusual) or "plain"
