"""A cloud's config and flavors as Slotwise's files, and what could not be carried over."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count, groupby

import msgspec
import yaml
from msgspec.structs import replace

from slotwise.model.errors import BadInput
from slotwise.model.requests import Request
from slotwise.openstack.aliases import Alias, read_aliases
from slotwise.openstack.device_profiles import Draft
from slotwise.openstack.flavors import Flavor, Specs
from slotwise.openstack.guests import Cloud, Guest
from slotwise.openstack.ini import Ini, Option
from slotwise.openstack.locality import node_rules
from slotwise.openstack.names import plain_name
from slotwise.openstack.sections import Sections, device_options, read_sections

_NOVAS = "/etc/nova/nova.conf"
_AGENT = """\
# Check with: slotwise discover --config agent.yaml
root: nova
# name: cn1.example.net               # the compute node's provider, if that is not the hostname
devices_from: {devices}
# What these files still list stays Nova's. Name all that nova-compute reads.
exclude_from: {novas}
# manage: true                        # prepare devices for guests, and clean them afterwards
"""


class Conversion:
    """`files` are texts by relative path. `warnings` are of traps; `left_out` is what no file has."""

    def __init__(
        self,
        ini: Ini,
        flavors: Sequence[Flavor],
        device_profiles: Mapping[str, list[Specs]],
        absolute: Callable[[str], str],
    ) -> None:
        """`absolute` gives the full path of one of the config's files."""
        sections = read_sections(ini)
        self._cloud = cloud = Cloud(read_aliases(ini, sections.specs), device_profiles)
        self._mdev_classes = {"VGPU", *(own.resource_class for own in sections.types)}
        self.files: dict[str, str] = {}
        self.warnings = [*sections.warnings, *(note for own in cloud.aliases.values() for note in own.notes)]
        self.left_out: list[str] = []
        self._add_devices(ini, sections, absolute)
        for flavor in flavors:  # first, so that they keep their names
            try:
                self._add_flavor(flavor, Guest(flavor, cloud))
            except BadInput as error:
                self.left_out.append(f"flavor {flavor.name}, all of it: {error.detail}")
        for alias in cloud.aliases.values():
            self._add_alias(alias)

    def _add_devices(self, ini: Ini, sections: Sections, absolute: Callable[[str], str]) -> None:
        if not (sections.specs or sections.types or sections.nvme or sections.all_gpus):
            return
        given = device_options(ini)
        options = [own for option in given if (own := self._without_novas(option, sections))]
        # A file in X.conf.d may go once it is empty, and X.conf brings the folder.
        paths = (re.sub(r"(?<=\.conf)\.d/[^/]*$", "", absolute(own.source)) for own in given)
        novas = list(dict.fromkeys((_NOVAS, *(() if sections.is_cyborgs else paths))))
        name = "cyborg-devices.conf" if sections.is_cyborgs else "devices.conf"
        self.files["agent.yaml"] = _AGENT.format(devices=name, novas=json.dumps(novas, ensure_ascii=False))
        self.files[name] = "\n".join(_ini_lines(options)).lstrip() + "\n"

    def _without_novas(self, option: Option, sections: Sections) -> Option | None:
        specs = [own for own in sections.specs if own.place.partition(" (entry")[0] == option.place]
        if not (novas := [own for own in specs if own.why_novas]):
            return option
        self.left_out += (f"{own.place}: {option.key}: stays Nova's, since {own.why_novas}" for own in novas)
        if len(novas) == len(specs):
            return None
        ours = [entry for entry, spec in zip(option.json(), specs, strict=True) if not spec.why_novas]
        return option._replace(value=json.dumps(ours))

    def _add_flavor(self, flavor: Flavor, guest: Guest) -> None:
        notes = [note for note in guest.notes if note not in self.warnings]
        if guest.is_strict:
            notes.append("its devices are dealt out evenly among its NUMA nodes, where Nova takes any split")
        if guest.unread:
            notes.append(f"nothing here stands for {', '.join(guest.unread)}")
        self.left_out += (f"flavor {flavor.name}: {note}" for note in dict.fromkeys(notes))
        name = self._add_request(flavor.name, guest.request)
        draft = Draft()
        for alias, units in guest.wanted:
            draft.add_alias(alias, units, has_policy=guest.nodes > 0)
        for suffix, group in guest.groups.items():
            draft.add_mdevs(group, self._mdev_classes, is_suffixed=bool(suffix))
        if draft.groups and (former := flavor.specs.get("accel:device_profile")):  # a flavor has only one
            groups = self._cloud.device_profiles[former.text()]
            draft.groups += ({key: value.text() for key, value in own.items()} for own in groups)
        self._add_device_profile(f"flavor {flavor.name}", name, draft)

    def _add_alias(self, alias: Alias) -> None:
        """With no CPUs to be beside, its policy only keeps its own devices together."""
        first, *others = alias.choices
        need = plain_name(alias.name)
        rules = tuple(own for own in node_rules((), {need: alias.policy}) if own.strength == "required")
        name = self._add_request(alias.name, Request({need: replace(first, otherwise=tuple(others))}, rules))
        (draft := Draft()).add_alias(alias, 1, has_policy=alias.policy != "legacy")
        self._add_device_profile(f"alias {alias.name}", name, draft)

    def _add_request(self, wanted: str, request: Request) -> str:
        names = (plain_name(wanted) + f"-{number}" * (number > 1) for number in count(1))
        name = next(own for own in names if f"profiles/{own}.yaml" not in self.files)
        document = json.loads(msgspec.json.encode(request))
        self.files[f"profiles/{name}.yaml"] = yaml.safe_dump(
            document, sort_keys=False, default_flow_style=None, width=200
        )
        return name

    def _add_device_profile(self, owner: str, name: str, draft: Draft) -> None:
        self.left_out += (f"{owner}: {note}" for note in draft.lost)
        if draft.groups and draft.is_whole:
            self.files[f"device-profiles/{name}.json"] = json.dumps(draft.groups, indent=2) + "\n"
            self.files[f"device-profiles/{name}.sh"] = draft.command(name) + "\n"


def _ini_lines(options: list[Option]) -> Iterator[str]:
    """Only what is about devices, so no password."""
    for section, own in groupby(options, lambda option: option.section):
        yield f"\n[{section}]"
        for option in own:
            yield f"{option.key} = " + option.value.replace("$", "$$").replace("\n", "\n    ")
