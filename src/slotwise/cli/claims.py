"""Commands about claims."""

import dataclasses
import os
import re
import shlex
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal
from uuid import uuid4

from cyclopts import Parameter

from slotwise.cli.options import Class, File, Json, OnHost, Project, RequestOptions, Server, read_file
from slotwise.cli.output import print_json, say, warn
from slotwise.cli.tables import print_claim, print_claims
from slotwise.model.claims import DEFAULT_PROJECT, Claim
from slotwise.model.errors import BadInput
from slotwise.model.events import Stamp
from slotwise.model.requests import Request

Name = Annotated[str, Parameter(help="The claim's name.")]
Wait = Annotated[bool, Parameter(help="Return only once its devices are prepared.")]
Need = Annotated[
    str,
    Parameter(help="What one replica gets, each as CLASS[:TYPE][=COUNT][,TRAIT][,ATTRIBUTE=VALUE]."),
]


def claim(
    name: Name,
    /,
    *needs: Need,
    options: RequestOptions = RequestOptions(),
    wait: Wait = False,
    as_json: Json = False,
    server: Server = Server(),
    project: Project = None,
) -> None:
    """Claim devices, as in: slotwise claim train-42 PGPU=2 SRIOV_NET_VF=1 --same numa"""
    if "=" in name:
        raise BadInput(f"The claim's name comes first, as in: slotwise claim my-job {shlex.quote(name)}")
    request = options.request(needs)
    with server.connect(project) as client:
        granted = client.claim(name, request)
        if wait or granted.state == "failed":
            granted = client.wait(name)
    print_json(granted) if as_json else print_claim(granted)


def claims(
    *,
    host: OnHost = None,
    resource_class: Class = None,
    all_projects: Annotated[bool, Parameter(alias="-A", help="Of every project.")] = False,
    as_json: Json = False,
    server: Server = Server(),
    project: Project = None,
) -> None:
    """List claims."""
    with server.connect(project) as client:
        found = list(client.claims(host=host, resource_class=resource_class, all_projects=all_projects))
    print_json(found) if as_json else print_claims(found)


def show(
    name: Name,
    /,
    *,
    wait: Wait = False,
    as_json: Json = False,
    server: Server = Server(),
    project: Project = None,
) -> None:
    """Show a claim's devices and handles."""
    with server.connect(project) as client:
        found = client.wait(name) if wait else client.get_claim(name)
    print_json(found) if as_json else print_claim(found)


def attach(
    name: Name,
    /,
    *,
    format: Literal["libvirt", "libvirt-numa", "qemu", "cdi", "cdi-device"] | None = None,
    replica: int | None = None,
    as_json: Json = False,
    server: Server = Server(),
    project: Project = None,
) -> int:
    """Print the libvirt XML, QEMU arguments or CDI spec that attaches a claim.

    Args:
        format: Default: libvirt for a VM's claim, cdi for a container's. libvirt-numa goes beside
            the domain's devices, and cdi-device is what podman's --device takes.
        replica: Which replica, from 0. Needed if there are several.
    """
    with server.connect(project) as client:
        found = client.get_claim(name)
        if replica is None and (last := len(found.replicas) - 1) > 0:
            raise BadInput(f"Claim {name} has several replicas. Pick one: --replica 0 to {last}.")
        attachment = client.attachment(name, replica=replica or 0)
    format = format or ("cdi" if found.request and found.request.attach == "container" else "libvirt")
    if as_json:
        print_json(attachment)
    elif format == "libvirt-numa":
        print(attachment.libvirt_numa, end="")
    elif format == "cdi-device":
        if attachment.cdi_device is None:
            raise BadInput("Only a container's claim on a managed host has a CDI device. Use --format cdi.")
        print(attachment.cdi_device)
    elif attachment.cdi is None:
        warn(f"Claim {name} has no device with a handle, so there is nothing to attach.")
    elif format == "cdi":
        print_json(attachment.cdi)
    else:
        print(attachment.libvirt.rstrip() if format == "libvirt" else shlex.join(attachment.qemu))
    for note in attachment.notes:
        warn(f"note: on {attachment.host}, {note}")
    return 0 if attachment.complete else 1


def release(
    name: Name,
    /,
    *,
    uuid: Annotated[str | None, Parameter(help="Only if the claim still has this uuid.")] = None,
    as_json: Json = False,
    server: Server = Server(),
    project: Project = None,
) -> None:
    """Release a claim's devices."""
    with server.connect(project) as client:
        client.release(name, uuid=uuid)
    print_json({"released": name}) if as_json else say(f"Released {name}.")


def capacity(
    *needs: Need,
    options: RequestOptions = RequestOptions(),
    as_json: Json = False,
    server: Server = Server(),
    project: Project = None,
) -> None:
    """Count how many replicas of a request fit now."""
    request = request_from(options, needs)
    with server.connect(project) as client:
        answer = client.capacity(request)
    fit = "1 replica fits" if answer.fits == 1 else f"{answer.fits} replicas fit"
    print_json(answer) if as_json else say(
        f"{fit}." if answer.exact else f"At least {fit}: the search was cut short."
    )


def plan(
    *request: Annotated[str, Parameter(allow_leading_hyphen=True)],
    fleet: File | None = None,
    without: tuple[str, ...] = (),
    options: RequestOptions = RequestOptions(),
    as_json: Json = False,
    server: Server = Server(),
    project: Project = None,
) -> int:
    """Ask whether requests would fit, without holding anything.

    Args:
        request: Needs, as for claim; or request files, which must all fit together.
        fleet: Use no server: show the claim that this fleet file, empty, would grant.
        without: Count this claim's devices as free. May repeat.
    """
    if len(request) > 1 and all(map(_is_file, request)):
        requests = [request_from(options, (path,)) for path in request]
    else:
        requests = [request_from(options, request)]
    if fleet:
        if len(requests) > 1 or without:
            raise BadInput("With --fleet, give one request and no --without.")
        granted = _grant_offline(fleet, project or DEFAULT_PROJECT, requests[0])
        print_json(granted) if as_json else print_claim(granted, state="would be granted")
        return 0
    with server.connect(project) as client:
        answer = client.plan(requests, without=without)
    words = {True: "It fits.", False: "It does not fit.", None: "Undecided: the search ran out of budget."}
    print_json(answer) if as_json else say(words[answer.fits])
    return 0 if answer.fits else 1


def request_from(options: RequestOptions, words: tuple[str, ...], attach: str | None = None) -> Request:
    """A lone word may be a request file."""
    if len(words) == 1 and _is_file(words[0]) and not options.file:
        return dataclasses.replace(options, file=Path(words[0])).request((), attach)
    return options.request(words, attach)


def _is_file(word: str) -> bool:
    """No class has a dot, a slash or a dash in its name."""
    head = re.split(r"[:=,]", word)[0]
    return bool(set(head) & set("./-")) or os.path.isfile(word)  # noqa: PTH113 (it never raises)


def _grant_offline(path: Path, project: str, request: Request) -> Claim:
    from slotwise.commands.claims import NewClaim, grant
    from slotwise.commands.consequences import enact
    from slotwise.commands.hosts import report
    from slotwise.documents.hosts import read_fleet
    from slotwise.fleet.fleet import Fleet
    from slotwise.fleet.views import claim_view
    from slotwise.scheduler.decisions import THOROUGH

    fleet, stamp = Fleet(), Stamp(datetime.now(UTC).replace(microsecond=0), "", "")
    for host in read_fleet(read_file(path)):
        enact(fleet, report(fleet, host), stamp)
    new = NewClaim(project, "plan", request, str(uuid4()), stamp.at)
    return claim_view(fleet, grant(fleet, new, THOROUGH).consumers[0])
