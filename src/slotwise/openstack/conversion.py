"""A cloud's config and flavors as Slotwise's files, and what could not be carried over."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, groupby

import msgspec
import yaml
from msgspec.structs import replace

from slotwise.model.errors import BadInput
from slotwise.model.requests import Request
from slotwise.model.trees import type_trait
from slotwise.openstack.aliases import Alias, read_aliases
from slotwise.openstack.flavors import Flavor, Specs
from slotwise.openstack.guests import Cloud, Guest
from slotwise.openstack.ini import Ini, Option
from slotwise.openstack.locality import node_rules
from slotwise.openstack.names import plain_name
from slotwise.openstack.sections import Sections, device_options, read_sections

_AGENT = """\
# Check with: slotwise discover --config agent.yaml
root: nova
# name: cn1.example.net               # the compute node's provider, if that is not the hostname
devices_from: {devices}
exclude_from: /etc/nova/nova.conf     # what this still lists stays Nova's
# manage: true                        # prepare devices for guests, and clean them afterwards
"""


class Conversion:
    """`files` are texts by relative path. `warnings` are of traps; `left_out` is what no file has."""

    def __init__(
        self, ini: Ini, flavors: Sequence[Flavor], device_profiles: Mapping[str, list[Specs]]
    ) -> None:
        sections = read_sections(ini)
        cloud = Cloud(read_aliases(ini, sections.specs), device_profiles)
        self.files: dict[str, str] = {}
        self.warnings = [*sections.warnings, *(note for own in cloud.aliases.values() for note in own.notes)]
        self.left_out: list[str] = []
        self._add_devices(ini, sections)
        for flavor in flavors:  # first, so that they keep their names
            try:
                self._add_flavor(flavor, Guest(flavor, cloud))
            except BadInput as error:
                self.left_out.append(f"flavor {flavor.name}, all of it: {error.detail}")
        for alias in cloud.aliases.values():
            self._add_alias(alias)

    def _add_devices(self, ini: Ini, sections: Sections) -> None:
        if not (sections.specs or sections.types or sections.nvme or sections.all_gpus):
            return
        options = []
        for option in device_options(ini):
            specs = [own for own in sections.specs if own.place.partition(" (entry")[0] == option.place]
            if specs and all(own.why_novas for own in specs):
                self.left_out.append(option.note(f"stays Nova's, since {specs[0].why_novas}"))
            else:
                options.append(option)
        name = "cyborg-devices.conf" if sections.is_cyborgs else "devices.conf"
        self.files["agent.yaml"] = _AGENT.format(devices=name)
        self.files[name] = "\n".join(_ini_lines(options)).lstrip() + "\n"

    def _add_flavor(self, flavor: Flavor, guest: Guest) -> None:
        notes = [note for note in guest.notes if note not in self.warnings]
        if guest.is_strict:
            notes.append("its devices are dealt out evenly among its NUMA nodes, where Nova takes any split")
        if guest.unread:
            notes.append(f"nothing here stands for {', '.join(guest.unread)}")
        self.left_out += (f"flavor {flavor.name}: {note}" for note in dict.fromkeys(notes))
        name = self._add_request(flavor.name, guest.request)
        self._add_device_profile(f"flavor {flavor.name}", name, guest.wanted)

    def _add_alias(self, alias: Alias) -> None:
        """With no CPUs to be beside, its policy only keeps its own devices together."""
        first, *others = alias.choices
        need = plain_name(alias.name)
        rules = tuple(own for own in node_rules((), {need: alias.policy}) if own.strength == "required")
        name = self._add_request(alias.name, Request({need: replace(first, otherwise=tuple(others))}, rules))
        self._add_device_profile(f"alias {alias.name}", name, [(alias, 1)])

    def _add_request(self, wanted: str, request: Request) -> str:
        names = (plain_name(wanted) + f"-{number}" * (number > 1) for number in count(1))
        name = next(own for own in names if f"profiles/{own}.yaml" not in self.files)
        document = json.loads(msgspec.json.encode(request))
        self.files[f"profiles/{name}.yaml"] = yaml.safe_dump(
            document, sort_keys=False, default_flow_style=None, width=200
        )
        return name

    def _add_device_profile(self, owner: str, name: str, wanted: Sequence[tuple[Alias, int]]) -> None:
        """A group comes from one provider, so each device has its own."""
        groups: list[dict[str, str]] = []
        for alias, units in wanted:
            need, *others = alias.choices
            if others:
                self.left_out.append(
                    f"{owner}: no device profile, since {alias.name} has several classes. "
                    "Give its devices one resource_class"
                )
                return
            traits = [*need.traits, *[type_trait(need.type or "")] * bool(need.type)]
            group = {f"resources:{need.resource_class}": "1"}
            group |= {f"trait:{own}": "required" for own in traits if own.startswith("CUSTOM_")}
            groups += [group] * units
            if lost := [*need.where, *(own for own in traits if not own.startswith("CUSTOM_"))]:
                self.left_out.append(f"{owner}: a device profile cannot ask for {', '.join(lost)}")
            if alias.policy != "legacy":
                self.left_out.append(f"{owner}: a device profile has no NUMA policy, such as {alias.policy}")
        if groups:
            self.files[f"device-profiles/{name}.json"] = json.dumps(groups, indent=2) + "\n"


def _ini_lines(options: list[Option]) -> Iterator[str]:
    """Only what is about devices, so no password."""
    for section, own in groupby(options, lambda option: option.section):
        yield f"\n[{section}]"
        for option in own:
            yield f"{option.key} = " + option.value.replace("$", "$$").replace("\n", "\n    ")
