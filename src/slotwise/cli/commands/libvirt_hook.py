"""Holds the command that libvirt runs, through deploy/libvirt-hook, when a domain starts or stops."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from slotwise.assembly.option_files import read_bytes
from slotwise.cli.commands.machine import MachineOptions

_AGENT_ENVIRONMENT = "etc/slotwise/agent.env"
_NOT_GIVEN = "-"


def libvirt_hook(
    operation: str,
    shutoff_reason: Annotated[str, Parameter(allow_leading_hyphen=True)] = _NOT_GIVEN,
    /,
    *,
    machine: MachineOptions = MachineOptions(),
    wait: Annotated[float, Parameter(validator=validators.Number(gte=0, lte=3600))] = 20,
) -> None:
    """Check the libvirt domain on standard input against its claim, or release the claim after it.

    libvirt runs this through deploy/libvirt-hook. It has the agent's settings, from /etc/slotwise/agent.env.

    Args:
        operation: libvirt's: prepare, started, reconnect or release. Any other does nothing.
        shutoff_reason: Why the domain stopped. Default: what the domain's log says.
        wait: Seconds to wait for a server, and for the claim to be ready. Default: 20
    """
    from slotwise.agent.libvirt.domains import read_claimed_devices, read_domain
    from slotwise.agent.libvirt.hook import START_OPERATIONS, DomainHook, check_claimed_devices

    xml = read_bytes(Path("-"))
    domain = read_domain(xml)
    claimed_devices = read_claimed_devices(xml) if operation in START_OPERATIONS else {}
    if domain is None and not claimed_devices:
        return
    machine = _adopt_agent_environment(machine)
    read_host_name = cache(machine.host_name)
    if domain is not None:
        hook = DomainHook(machine.root, domain, read_host_name, wait)
        hook.run(operation, None if shutoff_reason == _NOT_GIVEN else shutoff_reason)
    if claimed_devices:
        check_claimed_devices(claimed_devices, read_host_name(), wait)


def _adopt_agent_environment(machine: MachineOptions) -> MachineOptions:
    """Set the variables that systemd gives the agent, and return the options with the config that they name.

    libvirt passes a hook almost none of its own environment.
    """
    from slotwise.formats.environment_files import read_environment_file

    if (path := machine.root / _AGENT_ENVIRONMENT).exists():
        os.environ.update(read_environment_file(read_bytes(path), str(path)))
    config = machine.config or os.environ.get("SLOTWISE_CONFIG")
    return replace(machine, config=Path(config) if config else None)
