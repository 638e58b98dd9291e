"""Gives a block that cannot run here to the parser that would read it."""

import json
import re
import shlex
import subprocess
from itertools import dropwhile, takewhile
from pathlib import Path

import jsonschema
import yaml
from lightkube import codecs

from slotwise.agent.config import read_config
from slotwise.agent.config_files import load_config
from slotwise.cli.main import app
from slotwise.formats.fields import Field
from slotwise.formats.syntax import parse_file
from tests.support.paths import CHECKOUT
from tests.support.transcripts import steps_of

# Only the shell's syntax is checked for these. Listing them makes a misspelt `slotwise` fail.
_SHELL_BUILTINS = {".", "cd", "echo", "export", "kill", "wait"}
_OTHER_PROGRAMS = {
    "/opt/slotwise/bin/pip",
    "apt-get",
    "awk",
    "cat",
    "curl",
    "deepspeed",
    "helm",
    "ibnetdiscover",
    "install",
    "ln",
    "mpiexec",
    "mpirun",
    "nvidia-ctk",
    "openstack",
    "pip",
    "podman",
    "python",
    "python3",
    "rm",
    "sh",
    "systemctl",
    "virsh",
    "wc",
    "xargs",
}
_CHART = CHECKOUT / "deploy/chart"


def parse(block):
    match block.info:
        case "sh" | "sh parse-only":
            _parse_shell(block)
        case "yaml":
            read_config(Field(parse_file(block.text.encode(), str(block)), str(block)))
        case "ini":
            load_config(Path("nova.conf"), str(block), lambda _: block.text.encode())
        case "yaml chart-values":
            _parse_chart_values(block)
        case "yaml kubernetes":
            document = yaml.safe_load(block.text)
            assert codecs.from_dict(document).to_dict() == document, f"{block}: has an unknown key"
        case "yaml kubevirt":
            _parse_kubevirt_vm(block)
        case _:
            raise AssertionError(f"{block}: ```{block.info} is neither run nor parsed on this page")


def _parse_shell(block):
    checked = subprocess.run(["sh", "-n"], input=block.text, capture_output=True, text=True)
    assert checked.returncode == 0, f"{block}: {checked.stderr}"
    for step in steps_of(block):
        for program, *words in _simple_commands(step.command):
            if program == "slotwise":
                _parse_slotwise(words)
            elif program == "make":
                assert f"\n{words[0]}:" in (CHECKOUT / "Makefile").read_text(), f"{block}: no such target"
            else:
                is_known = program in _SHELL_BUILTINS | _OTHER_PROGRAMS
                assert is_known, f"{block}: `{program}` is not a known program"


def _simple_commands(line):
    """Yield the words of each command in a line and in its `$(…)`, without variables and redirections."""
    for inner in re.findall(r"\$\((.*?)\)", line):
        yield from _simple_commands(inner)
    commands = [[]]
    for word in shlex.split(line, comments=True):
        if word in ("|", "&&", "||", ";"):
            commands.append([])
        else:
            commands[-1].append(word)
    for command in commands:
        words = dropwhile(lambda word: re.match(r"\w+=", word), command)
        yield list(takewhile(lambda word: word not in (">", ">>", "<"), words))


def _parse_slotwise(words):
    # What follows `--` is the command that `exec` runs.
    arguments = list(takewhile(lambda word: word != "--", words))
    _, bound, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
    bound.apply_defaults()
    if needs := bound.arguments.get("needs"):
        bound.arguments["options"].to_request(needs)


def _parse_chart_values(block):
    values = _merged(yaml.safe_load((_CHART / "values.yaml").read_text()), yaml.safe_load(block.text))
    jsonschema.validate(values, json.loads((_CHART / "values.schema.json").read_text()))
    read_config(Field(values["driver"]["config"], str(block)))


def _parse_kubevirt_vm(block):
    spec = yaml.safe_load(block.text)["spec"]
    used_claims = {gpu["claimName"] for gpu in spec["domain"]["devices"]["gpus"]}
    assert used_claims == {claim["name"] for claim in spec["resourceClaims"]}, f"{block}: its claims differ"


def _merged(defaults, given):
    if not (isinstance(defaults, dict) and isinstance(given, dict)):
        return given
    return defaults | {key: _merged(defaults.get(key), value) for key, value in given.items()}
