"""Holds the commands about the machine that they run on: discover, doctor and init."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from slotwise.assembly.option_files import display_name, read_bytes
from slotwise.cli.options import FileOrStdin, JsonFlag
from slotwise.cli.output.terminal import print_json, print_line, warn
from slotwise.model.errors import BadInput

if TYPE_CHECKING:
    from slotwise.agent.config import AgentConfig as AgentConfig
    from slotwise.agent.survey import Survey

_SYSTEM_CONFIG = Path("/etc/slotwise/agent.yaml")

MachineRoot = Annotated[Path, Parameter(help="The folder that holds sys/ and proc/. Default: /")]
ConfigFile = Annotated[
    Path | None,
    Parameter(
        alias="-c",
        env_var="SLOTWISE_CONFIG",
        help="The agent's config: YAML, or a nova.conf, zun.conf or cyborg.conf. "
        "Default, without --root: the file that `slotwise init` writes.",
    ),
]


@Parameter(name="*", group="Machine")
@dataclass(frozen=True, kw_only=True)
class MachineOptions:
    root: MachineRoot = Path("/")
    config: ConfigFile = None

    def read_config(self) -> "AgentConfig":
        """Read the agent's config. A copied tree under `--root` is never managed, whatever that says."""
        from msgspec.structs import replace

        from slotwise.agent import config as configs
        from slotwise.agent.config_files import load_config

        # This machine's config must not name or select another machine's tree.
        default_paths = (_user_config_path(), _SYSTEM_CONFIG) if self.root == Path("/") else ()
        path = self.config or next(filter(os.path.exists, default_paths), None)
        config = load_config(path, display_name(path), read_bytes) if path else configs.AgentConfig()
        return config if self.root == Path("/") else replace(config, manage=False)

    def host_name(self) -> str:
        from slotwise.hardware.machine import read_host_name

        return self.read_config().name or read_host_name(self.root)

    def observe(self) -> "Survey":
        from slotwise.agent.survey import survey_machine

        return survey_machine(self.root, self.read_config())


def discover(
    *,
    machine: MachineOptions = MachineOptions(),
    everything: Annotated[bool, Parameter(name="--all", help="List the chipset's functions too.")] = False,
    raw: Annotated[bool, Parameter(help="Print all that was read, offered or not, as JSON.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show this machine's devices, and which of them the config offers. It changes nothing."""
    from slotwise.cli.output.device_tree import print_survey
    from slotwise.hardware.machine import read_machine

    if raw:
        print_json(read_machine(machine.root))
        return
    survey = machine.observe()
    if as_json:
        print_json(survey.host)
    else:
        print_survey(survey, everything=everything)
    for warning in survey.warnings:
        warn(f"warning: {warning}")


def doctor(*, machine: MachineOptions = MachineOptions(), as_json: JsonFlag = False) -> int:
    """Check that this machine can hand out what its config offers, and say how to mend what it cannot."""
    from slotwise.agent.doctor import run_checks

    checks = list(run_checks(machine.root, machine.read_config))
    if as_json:
        print_json(checks)
    else:
        for check in checks:
            print_line(f"{check.verdict:8} {check.subject}: {check.finding}")
            if check.remedy:
                print_line(f"{'':8} {check.remedy}")
    return 1 if any(check.verdict == "fault" for check in checks) else 0


def init(file: FileOrStdin | None = None, /, *, root: MachineRoot = Path("/"), force: bool = False) -> None:
    """Write a commented starting config for this machine.

    Args:
        file: Where to write it; - prints it. Default: where discover, agent and up look.
        force: Replace a file that exists.
    """
    from slotwise.agent.starter_config import build_starter_config
    from slotwise.hardware.machine import read_machine

    text = build_starter_config(read_machine(root))
    if str(file) == "-":
        print(text, end="")
        return
    path = file or (_user_config_path() if root == Path("/") else Path("agent.yaml"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w" if force else "x", encoding="utf-8") as output:
            output.write(text)
    except FileExistsError:
        raise BadInput(f"{path}: exists. Edit it, name another file, or replace it with --force.") from None
    except OSError as error:
        raise BadInput(f"{path}: cannot be written: {error.strerror}. Name another file.") from None
    check_command = ["slotwise", "discover"]
    if root != Path("/"):
        check_command += ("--root", str(root))
    if path != _user_config_path():
        check_command += ("--config", str(path))
    print_line(f"Wrote {path}. It offers no device yet: uncomment some, then check with")
    print_line(f"  {shlex.join(check_command)}")


def _user_config_path() -> Path:
    """Return where `slotwise init` writes this user's config. Root's is the system's."""
    from platformdirs import user_config_path

    return _SYSTEM_CONFIG if os.geteuid() == 0 else user_config_path("slotwise") / "agent.yaml"
