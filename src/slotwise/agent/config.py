"""The agent's config: what a host offers, and what it keeps for itself.

This module has the top-level keys. `config_rules` has the entries of `devices`, `usb` and `declared`,
`config_selectors` has the way that entries pick devices, `config_health` has the key `health`, and
`config_files` reads the files.
"""

from typing import Any

from slotwise.agent.config_health import HealthSettings, read_health_settings
from slotwise.agent.config_rules import (
    DeviceDeclaration,
    DeviceRule,
    read_declaration,
    read_pci_rule,
    read_usb_rule,
)
from slotwise.agent.config_selectors import KUBERNETES_KEYS, PCI_KEYS, DeviceSelector, read_selector
from slotwise.formats.fields import Field, quoted
from slotwise.formats.names import read_attributes, read_name, read_resources, read_traits
from slotwise.model import limits
from slotwise.model.base import Value
from slotwise.model.hosts import ROOTS, Root
from slotwise.model.id_ranges import format_ranges, parse_ranges
from slotwise.openstack.nova.config.device_sections import DeviceSections


class HostReserve(Value, frozen=True):
    """The CPUs and memory that the host keeps for itself.

    `cpus` and `memory_mb` are totals, which are spread over the NUMA nodes. `cpuset` names particular CPUs.
    """

    cpus: int = 0
    cpuset: frozenset[int] = frozenset()
    memory_mb: int = 0


class AgentConfig(Value, frozen=True):
    """An agent's checked config. Each field after `source` is the key of that name in the file."""

    source: str = "the default config"  # Messages call the config by this name.
    name: str | None = None
    root: Root = "slotwise"  # This says who owns the host's root provider.
    manage: bool = False
    traits: tuple[str, ...] = ()
    attributes: dict[str, str] = {}
    resources: dict[str, int] = {}
    reserve: HostReserve = HostReserve()
    dedicated: frozenset[int] = frozenset()  # These CPUs are offered as whole cores, and are never shared.
    devices: tuple[DeviceRule, ...] = ()
    exclude: tuple[DeviceSelector, ...] = ()
    devices_from: DeviceSections | None = None  # The devices of this OpenStack config are offered.
    exclude_from: tuple[DeviceSections, ...] = ()  # The devices of these OpenStack configs are never offered.
    usb: tuple[DeviceRule, ...] = ()
    declared: tuple[DeviceDeclaration, ...] = ()
    kinds: dict[str, dict[str, Any]] = {}  # These are the settings of each plugin, by its name.
    cdi_folder: str = "/var/run/cdi"
    kubernetes: tuple[DeviceSelector, ...] = ()  # Kubernetes allocates what these select.
    health: HealthSettings = HealthSettings()


def read_config(field: Field) -> AgentConfig:
    """Check a parsed config file, and return it as a config.

    `devices_from` and `exclude_from` name other files, so they are left for `load_config` to fill in.
    """
    field.allow_only_keys(*(key for key in AgentConfig.__struct_fields__ if key != "source"))
    return AgentConfig(
        source=field.source,
        name=read_name(field["name"]) if field["name"] else None,
        root=field["root"].choice(ROOTS),
        manage=field["manage"].boolean(),
        traits=read_traits(field["traits"]),
        attributes=read_attributes(field["attributes"]),
        resources=read_resources(field["resources"]),
        reserve=_read_reserve(field["reserve"]),
        dedicated=_read_dedicated(field),
        devices=tuple(map(read_pci_rule, field["devices"].items(limits.DEVICES))),
        exclude=_read_selectors(field["exclude"], PCI_KEYS),
        usb=tuple(map(read_usb_rule, field["usb"].items(limits.DEVICES))),
        declared=tuple(map(read_declaration, field["declared"].items(limits.DEVICES))),
        kinds={
            read_name(name): {key.text(): value.value for key, value in settings.entries()}
            for name, settings in field["kinds"].entries()
        },
        cdi_folder=field["cdi_folder"].optional_text() or AgentConfig().cdi_folder,
        kubernetes=_read_kubernetes_selectors(field["kubernetes"]),
        health=read_health_settings(field["health"]),
    )


def _read_selectors(field: Field, allowed_keys: tuple[str, ...]) -> tuple[DeviceSelector, ...]:
    return tuple(read_selector(item, item.path, allowed_keys) for item in field.items(limits.DEVICES))


def _read_kubernetes_selectors(field: Field) -> tuple[DeviceSelector, ...]:
    """Read `kubernetes`, which is a list of selectors, or `true` for the whole host."""
    if isinstance(field.value, str | bool):
        return (DeviceSelector(field.path, {"host": ("*",)}),) if field.boolean() else ()
    return _read_selectors(field, KUBERNETES_KEYS)


def _read_dedicated(config: Field) -> frozenset[int]:
    """Read `dedicated`, and check it against the config's other keys."""
    field = config["dedicated"]
    dedicated = _read_cpuset(field)
    if dedicated and config["root"].choice(ROOTS) == "nova":
        raise field.error("with `root: nova`, the CPUs are Nova's. Set its cpu_dedicated_set instead.")
    if reserved := dedicated & _read_cpuset(config["reserve"]["cpuset"]):
        raise field.error(
            f"has {format_ranges(reserved)}, as reserve.cpuset does. Keep each CPU in only one."
        )
    return dedicated


def _read_cpuset(field: Field) -> frozenset[int]:
    cpu_ranges = [item.text() for item in field.items(limits.CPUS)]
    cpuset = parse_ranges(",".join(cpu_ranges))
    if cpu_ranges and not cpuset:
        raise field.error(f"{quoted(field.value)} is no list of CPUs. Write it like 0-3,8.")
    return frozenset(cpuset)


def _read_reserve(field: Field) -> HostReserve:
    field.allow_only_keys("cpus", "cpuset", "memory_mb")
    return HostReserve(
        cpus=field["cpus"].integer(0, limits.AMOUNT, default=0),
        cpuset=_read_cpuset(field["cpuset"]),
        memory_mb=field["memory_mb"].integer(0, limits.AMOUNT, default=0),
    )
