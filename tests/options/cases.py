"""Cases in which the values of the table meet."""

import itertools

import covertable

from tests.options.table import COSTLY, OPTIONS, PLAIN, REFUSED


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


def refused_pairs():
    """Each pair of values that does not go together, with its message."""
    for refusal in REFUSED:
        for values in itertools.product(*refusal.values.values()):
            yield dict(zip(refusal.values, values, strict=True)), refusal.message


def name_of(case):
    unusual = (f"{option}={value}" for option, value in case.items() if value != PLAIN[option])
    return ",".join(unusual) or "plain"
