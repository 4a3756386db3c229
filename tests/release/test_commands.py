"""Every released command composes to the config that it did. Keys that came later do not count."""

import json
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from seqtrain.config.compose import compose
from seqtrain.config.tree import flatten, to_tree
from seqtrain.errors import UserError
from tests.release.commands import portable, write_files

RECORDED = Path(__file__).with_name("commands.jsonl")
BASE, *RECORDS = map(json.loads, RECORDED.read_text().splitlines())
PARTS = 8


def expected_configs():
    alone = {}
    for command, changed, gone in RECORDS:
        parent = alone.get(command[0], BASE) if len(command) > 1 else BASE
        config = changed is not None and {
            k: v for k, v in (parent | changed).items() if k not in gone
        }
        if config and len(command) == 1:
            alone[command[0]] = config
        yield command, config


@pytest.mark.slow
@pytest.mark.parametrize("part", range(PARTS))
def test_a_released_command_composes_as_it_did(tmp_path, part):
    write_files(tmp_path)
    wrong = []
    for command, expected in list(expected_configs())[part::PARTS]:
        try:
            found = portable(flatten(to_tree(compose(command).config)))
        except UserError as error:
            if expected:
                wrong.append((command, str(error)))
            continue
        if not expected:
            wrong.append((command, "it is no longer refused"))
        elif different := {k: found.get(k) for k, v in expected.items() if found.get(k, ...) != v}:
            wrong.append((command, different))
    assert not wrong, "\n".join(map(str, wrong))


def record_again():
    """Take today's values for the recorded keys, after a recipe has been retuned."""
    lines, alone = [BASE], {}
    for command, expected in expected_configs():
        parent = alone.get(command[0], BASE) if len(command) > 1 else BASE
        if not expected:
            lines.append([command, None, []])
            continue
        found = portable(flatten(to_tree(compose(command).config)))
        config = {key: found[key] for key in expected}
        if len(command) == 1:
            alone[command[0]] = config
        changed = {key: value for key, value in config.items() if parent.get(key, ...) != value}
        lines.append([command, changed, [key for key in parent if key not in config]])
    RECORDED.write_text("".join(json.dumps(line) + "\n" for line in lines))


if __name__ == "__main__":
    with TemporaryDirectory() as folder, chdir(folder):
        write_files(Path(folder))
        record_again()
