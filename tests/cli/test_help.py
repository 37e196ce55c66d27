import argparse
import importlib
import shlex

import pytest

from flexrel_jax.cli.main import COMMANDS, build_parser, parse_command_line

pytestmark = pytest.mark.quick


def actions_of(parser):
    for action in parser._actions:
        yield action
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from actions_of(command)


def test_every_flag_says_what_it_is_for():
    without = [action.dest for action in actions_of(build_parser()) if (action.help or "default").startswith("default")]
    assert without == []


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_is_listed_and_shows_an_example_that_it_accepts(flexrel, name):
    module = importlib.import_module(f"flexrel_jax.cli.{name}")
    assert f"\n  {name} " in flexrel("--help").out
    assert module.EXAMPLE in flexrel(name, "--help").out
    assert parse_command_line(shlex.split(module.EXAMPLE)[1:]).run is module.run
