"""Commands that change claims which exist."""

from typing import Annotated

from cyclopts import Parameter

from slotwise.cli.claims import Name, Wait
from slotwise.cli.hosts import Name as Host
from slotwise.cli.options import File, Json, Project, Server, read_file
from slotwise.cli.output import print_json, print_table, say, warn
from slotwise.cli.tables import print_claim, print_claims
from slotwise.model.errors import BadInput, NotReady
from slotwise.model.ranges import ranges


def resize(
    name: Name,
    replicas: int,
    /,
    *,
    remove: Annotated[
        tuple[int, ...], Parameter(help="This replica goes, and not the last. May repeat.")
    ] = (),
    wait: Wait = False,
    as_json: Json = False,
    server: Server = Server(),
    project: Project = None,
) -> None:
    """Change a claim's number of replicas. Those that stay keep their devices."""
    with server.connect(project) as client:
        claim = client.resize(name, replicas, remove=remove)
        if wait and len((claim := client.wait(name)).replicas) != replicas:
            raise NotReady(f"Claim {name!r} has {len(claim.replicas)} replicas again: {claim.reason}")
    print_json(claim) if as_json else print_claim(claim)


def move(
    name: Name,
    /,
    *,
    replica: tuple[int, ...] = (),
    to: tuple[str, ...] = (),
    avoid: tuple[str, ...] = (),
    confirm: bool = False,
    revert: bool = False,
    wait: Wait = False,
    as_json: Json = False,
    server: Server = Server(),
    project: Project = None,
) -> None:
    """Hold a destination for a claim beside its source. Move the workload, then --confirm or --revert.

    Args:
        replica: Only this one. May repeat.
        to: A host to go to, which may be its own. May repeat. Default: any other.
        avoid: DEVICE, or DEVICE=CELLS as in gpu0=4-7, which it must leave free there. May repeat.
        confirm: Release the source.
        revert: Release the destination.
    """
    if confirm + revert + bool(replica or to or avoid) > 1:
        raise BadInput("--confirm and --revert end a move, and go with no other option. Give one.")
    with server.connect(project) as client:
        if confirm or revert:
            claim = client.confirm_move(name) if confirm else client.revert_move(name)
        else:
            claim = client.move(name, replica_ids=replica, to=to, avoid=dict(map(_cells, avoid)))
            if wait and not (claim := client.wait(name)).destinations:
                raise NotReady(f"Claim {name!r} is not moving any more: {claim.reason}")
    print_json(claim) if as_json else print_claim(claim)
    if claim.destinations and not as_json:
        warn(f"Once its workload has moved, run: slotwise move {name} --confirm")


def renew(
    name: Name, /, *, as_json: Json = False, server: Server = Server(), project: Project = None
) -> None:
    """Start a claim's lease afresh."""
    with server.connect(project) as client:
        claim = client.renew(name)
    print_json(claim) if as_json else print_claim(claim)


def commit(
    file: File, /, *, as_json: Json = False, server: Server = Server(), project: Project = None
) -> None:
    """Claim, resize and release several claims: all of it, or nothing.

    Args:
        file: Has `claims`, each a name and a request, and names to `release`. Use - for standard input.
    """
    from slotwise.documents.sharing import read_batch

    batch = read_batch(read_file(file))
    with server.connect(project) as client:
        made = client.commit(batch.claims, release=batch.release)
    if as_json:
        print_json(made)
        return
    if made:
        print_claims(made)
    for name in (own for own in batch.release if own not in batch.claims):
        say(f"Released {name}.")


def drain(
    host: Host,
    device: Annotated[str | None, Parameter(help="Only this device of it.")] = None,
    /,
    *,
    reason: str | None = None,
    as_json: Json = False,
    server: Server = Server(),
) -> int:
    """Cordon a host or a device, and show where each of its claims could go. None is moved."""
    with server.connect() as client:
        found = client.drain(host, device=device, reason=reason)
        there = (
            own for own in client.devices(host=host) if device in (None, own.id, own.id.removeprefix("0000:"))
        )
        theirs = {own.label: None for each in there for own in each.resource_claims if own.state == "held"}
    if as_json:
        print_json(found)
    else:
        say(f"Cordoned {f'{device} on ' if device else ''}{host}.")
        rows = (
            (own.claim, own.project, ranges(own.replica_ids), ",".join(dict.fromkeys(own.to)) or "nowhere")
            for own in found
        )
        print_table(
            ("CLAIM", "PROJECT", "REPLICAS", "COULD GO TO"),
            rows,
            "It has no claims of Slotwise's." if theirs else "It has no claims.",
        )
    if theirs:
        warn(f"It is free once the pods of these ResourceClaims have ended: {', '.join(theirs)}")
    return int(bool(theirs) or not all(own.to for own in found))


def _cells(word: str) -> tuple[str, list[int]]:
    from slotwise.model.ranges import id_list

    device, _, cells = word.rpartition("=")
    return (device, found) if device and (found := id_list(cells)) else (word, [])
