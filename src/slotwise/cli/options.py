"""Declares the options that several commands share, and reads a request from them."""

import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from slotwise.assembly.option_files import display_name, read_bytes
from slotwise.cli.times import TimeOption, read_until_option
from slotwise.model import requests
from slotwise.model.errors import BadInput
from slotwise.model.requests import Request

if TYPE_CHECKING:
    from slotwise.client.client import Client
    from slotwise.formats.fields import Field

JsonFlag = Annotated[bool, Parameter(name="--json", help="Print JSON, for programs.")]
FullFlag = Annotated[bool, Parameter(help="List every device, even where that is too long to read.")]
ClassFilter = Annotated[str | None, Parameter(name="--class", help="Only those with this class.")]
OnHostFilter = Annotated[str | None, Parameter(help="Only those on this host.")]
TraitFilter = Annotated[tuple[str, ...], Parameter(help="Only those with TRAIT, or without !TRAIT.")]
WhereFilter = Annotated[tuple[str, ...], Parameter(help="Only those with ATTRIBUTE=VALUE.")]
FileOrStdin = Annotated[Path, Parameter(allow_leading_hyphen=True)]
DeviceProfiles = Annotated[
    tuple[Path, ...], Parameter(help="A file with a device profile that a flavor names. May repeat.")
]
Database = Annotated[
    str | None,
    Parameter(help="An SQLite file, or a postgresql:// URL. Default: ledger.db in ~/.local/state/slotwise"),
]


@Parameter(name="*", group="Server")
@dataclass(frozen=True, kw_only=True)
class ConnectionOptions:
    url: str | None = None
    """The server. Default: $SLOTWISE_URL, or the one on this machine. The token is $SLOTWISE_TOKEN."""

    def connect(self, project: str | None = None) -> "Client":
        from slotwise.client.client import Client

        return Client(self.url, project=project)

    def as_words(self) -> tuple[str, ...]:
        """Return the options as they were given, for a command to copy."""
        return ("--url", self.url) if self.url else ()


Project = Annotated[
    str | None,
    Parameter(
        env_var="SLOTWISE_PROJECT",
        group="Server",
        help="The claims' project. Default: the token's, or default",
    ),
]


@Parameter(name="*", group="Request")
@dataclass(frozen=True, kw_only=True)
class ReservableOptions:
    file: Annotated[FileOrStdin | None, Parameter(alias="-f")] = None
    """A request in YAML or JSON, instead of needs and rules. Use - for standard input."""
    replicas: Annotated[str | None, Parameter(alias="-n")] = None
    """How many copies: all are placed, or none."""
    attach: str | None = None
    """vm (the default), or container, which IOMMU groups do not bind."""
    ready_within: str | None = None
    """How long agents have to prepare it, before it fails. Default: 5m"""
    replace: bool = False
    """If it cannot be prepared, place it elsewhere."""
    profile: str | None = None
    """Start from the request of this name. `slotwise profiles` lists them."""
    label: tuple[str, ...] = ()
    """KEY=VALUE, by which `slotwise usage` can sum. May repeat."""
    policy: str | None = None
    """pack (the default), or spread over the emptiest hosts."""
    priority: str | None = None
    """Higher goes first in the queue, and preempts preemptible claims. Default: 0"""
    preemptible: bool = False
    """A higher priority may end it."""
    notice: str | None = None
    """How long it is warned before that. Default: 60s"""
    lease: str | None = None
    """It ends unless it is renewed within this time, such as 10m."""
    same: tuple[str, ...] = ()
    """Units share one value: ATTRIBUTE[:NEED,...][@preferred|@if_known]"""
    distinct: tuple[str, ...] = ()
    """Units all differ in it, as in --distinct device:sriov_net_vf"""
    paired: tuple[str, ...] = ()
    """Two needs match one to one, or in a ratio, as in --paired pcie_switch:pgpu=1,sriov_net_vf=4"""
    host: tuple[str, ...] = ()
    """Only this host. May repeat."""
    host_where: tuple[str, ...] = ()
    """Only hosts with ATTRIBUTE=VALUE."""
    host_trait: tuple[str, ...] = ()
    """Only hosts with TRAIT, or without !TRAIT."""
    host_same: tuple[str, ...] = ()
    """Replicas' hosts share one value, as in --host-same rack, or each 16 do: nvlink_domain:16"""
    host_distinct: tuple[str, ...] = ()
    """Replicas' hosts all differ in it, as in --host-distinct host"""
    host_aligned: tuple[str, ...] = ()
    """A need gets the same values in every replica, as in --host-aligned rail:sriov_net_vf"""
    compact: str | None = None
    """Use the fewest domains at these levels, such as spine,leaf, or at none. Default: the fleet's"""
    spares: str | None = None
    """How many of the replicas, or of each segment's, are spares."""

    def to_request(self, needs: Sequence[str], default_attach: str | None = None) -> Request:
        """Read the request that these options and `needs` spell, or else the request in `--file`."""
        from msgspec.structs import replace

        from slotwise.formats.fields import Field
        from slotwise.formats.requests import read_request

        if self.file and (needs or self != type(self)(file=self.file)):
            raise BadInput(
                f"{self.file} is the whole request. Leave out the other needs and options, or the file."
            )
        if not (self.file or needs or self._names_a_request()):
            raise BadInput("Say what is needed, such as PGPU=2, or give a request with --file.")
        document = load_document(self.file) if self.file else Field(self._to_document(needs), "the request")
        request = read_request(document)
        if default_attach and not document["attach"]:
            return replace(request, attach=default_attach)
        return request

    def as_words(self) -> Iterator[str]:
        """Yield the options as they were given, for a command to copy."""
        for option in dataclasses.fields(self):
            flag, given = f"--{option.name.replace('_', '-')}", getattr(self, option.name)
            if given is True:
                yield flag
            elif given != option.default:
                for value in map(str, given if isinstance(given, tuple) else (given,)):
                    yield from (f"{flag}={value}",) if value.startswith("-") else (flag, value)

    def _names_a_request(self) -> bool:
        """Return whether the server can fill in the needs."""
        return bool(self.profile)

    def _to_document(self, needs: Sequence[str]) -> dict[str, object]:
        """Return the options as a request file would have them, so that one reader checks both."""
        from slotwise.formats.claim_labels import labels_document
        from slotwise.formats.shorthand import (
            host_rule_document,
            levels_document,
            needs_document,
            rule_document,
            where_document,
        )

        def rules(**words_by_kind: Sequence[str]) -> list[dict[str, object]]:
            return [rule_document(kind, word) for kind, words in words_by_kind.items() for word in words]

        return {
            "needs": needs_document(needs),
            "replicas": self.replicas,
            "attach": self.attach,
            "ready_within": self.ready_within,
            "replace": self.replace,
            "profile": self.profile,
            "labels": labels_document(self.label) or None,
            "policy": self.policy,
            "priority": self.priority,
            "preemptible": self.preemptible,
            "notice": self.notice,
            "lease": self.lease,
            "spares": self.spares,
            "rules": rules(same=self.same, distinct=self.distinct, paired=self.paired),
            "hosts": {
                "traits": list(self.host_trait),
                "where": where_document([*self.host_where, *(f"host={name}" for name in self.host)]),
                "rules": [
                    *(host_rule_document("same", word) for word in self.host_same),
                    *(host_rule_document("distinct", word) for word in self.host_distinct),
                    *rules(aligned=self.host_aligned),
                ],
                "compact": None if self.compact is None else levels_document(self.compact),
            },
        }


@Parameter(name="*", group="Request")
@dataclass(frozen=True, kw_only=True)
class RequestOptions(ReservableOptions):
    queue: bool = False
    """If there is no room, or its reservation has not started, wait in the queue."""
    until: TimeOption = None
    """It ends at this time, such as +2h or "2030-01-31 14:00", unless it is extended."""
    duration: str | None = None
    """It ends so long after its grant, such as 2h. If it waits, this lets it run in a gap."""
    reservation: str | None = None
    """Draw on the reservation of this name. Without needs, take all of it."""

    def _names_a_request(self) -> bool:
        return bool(self.profile or self.reservation)

    def _to_document(self, needs: Sequence[str]) -> dict[str, object]:
        return super()._to_document(needs) | {
            "queue": self.queue,
            "until": None if self.until is None else read_until_option(self.until),
            "duration": self.duration,
            "reservation": self.reservation,
        }


def read_where_words(words: Sequence[str]) -> requests.Where:
    """Read the ATTRIBUTE=VALUE words of `--where`."""
    from slotwise.formats.shorthand import where_document

    return {name: tuple(values) for name, values in where_document(words).items()}


def load_document(path: Path) -> "Field":
    """Parse a YAML or JSON file, or standard input if the path is `-`."""
    from slotwise.formats.fields import Field
    from slotwise.formats.syntax import parse_file

    return Field(parse_file(read_bytes(path), display_name(path)), display_name(path))


def read_request_words(
    options: ReservableOptions, words: tuple[str, ...], default_attach: str | None = None
) -> Request:
    """Read a request from options and words. The words are needs, or a lone word names a request file."""
    if len(words) == 1 and is_file_name(words[0]) and not options.file:
        return dataclasses.replace(options, file=Path(words[0])).to_request((), default_attach)
    return options.to_request(words, default_attach)


def is_file_name(word: str) -> bool:
    """Return whether a word names a file rather than a need. No class has a dot, a slash or a dash."""
    class_part = re.split(r"[:=,]", word)[0]
    return bool(set(class_part) & set("./-")) or os.path.isfile(word)  # noqa: PTH113 (it never raises)
