"""Holds the commands that change existing claims: resize, move, replace, renew and commit."""

from typing import Annotated

from cyclopts import Parameter
from msgspec import structs

from slotwise.cli.commands.claims import ClaimName
from slotwise.cli.options import ConnectionOptions, FileOrStdin, JsonFlag, Project, load_document
from slotwise.cli.output.listings import print_claim, print_claims
from slotwise.cli.output.phrases import command_for
from slotwise.cli.output.refusals import print_refusal
from slotwise.cli.output.terminal import print_json, print_line, warn
from slotwise.cli.wait_options import WaitOptions, wait_for_claim
from slotwise.model.errors import BadInput, NoFit, NotReady, OverQuota
from slotwise.model.fixes import Fixes
from slotwise.model.summaries import describe_replacements


def resize(
    name: ClaimName,
    replicas: int,
    /,
    *,
    remove: Annotated[
        tuple[int, ...], Parameter(help="This replica goes, and not the last. May repeat.")
    ] = (),
    waiting: WaitOptions = WaitOptions(),
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
    project: Project = None,
) -> int:
    """Change a claim's number of replicas. Those that stay keep their devices."""
    timeout_seconds = waiting.timeout_seconds()
    with server.connect(project) as client:

        def find_fixes() -> Fixes:
            request = client.get_claim(name).request
            if request is None or remove:  # A batch cannot say which replicas go.
                return Fixes(None, ())
            return client.batch_fixes({name: structs.replace(request, replicas=replicas)})

        try:
            claim = client.resize(name, replicas, remove=remove)
        except (NoFit, OverQuota) as refusal:
            print_refusal(refusal, find_fixes, as_json=as_json)
            return 1
        if waiting.wait:
            claim = wait_for_claim(client, name, timeout_seconds, server)
            if len(claim.replicas) != replicas:
                raise NotReady(f"Claim {name!r} has {len(claim.replicas)} replicas again: {claim.reason}")
    if as_json:
        print_json(claim)
    else:
        print_claim(claim)
    return 0


def move(
    name: ClaimName,
    /,
    *,
    replica: tuple[int, ...] = (),
    to: tuple[str, ...] = (),
    avoid: tuple[str, ...] = (),
    confirm: bool = False,
    revert: bool = False,
    waiting: WaitOptions = WaitOptions(),
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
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
    timeout_seconds = waiting.timeout_seconds()
    with server.connect(project) as client:
        if confirm or revert:
            claim = client.confirm_move(name) if confirm else client.revert_move(name)
        else:
            claim = client.move(
                name, replica_ids=replica, to=to, avoid=dict(map(_parse_avoided_cells, avoid))
            )
        if waiting.wait:
            claim = wait_for_claim(client, name, timeout_seconds, server)
            if not (confirm or revert or claim.destinations):
                raise NotReady(f"Claim {name!r} is not moving any more: {claim.reason}")
    if as_json:
        print_json(claim)
    else:
        print_claim(claim)
    if claim.destinations and not as_json:
        warn(f"Once its workload has moved, run: {command_for(claim, 'move', '--confirm')}")


def replace(
    name: ClaimName,
    /,
    *,
    replica: tuple[int, ...] = (),
    waiting: WaitOptions = WaitOptions(),
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
    project: Project = None,
) -> None:
    """Swap a claim's replicas on sick devices for spares, or for the nearest sound ones. Ranks stay.

    Args:
        replica: Replace this one instead, on another host, even if it seems sound. May repeat.
    """
    timeout_seconds = waiting.timeout_seconds()
    with server.connect(project) as client:
        before = client.get_claim(name)
        claim = client.replace(name, replica_ids=replica)
        if waiting.wait and (new_ids := {new.id for new in claim.destinations.values()}):
            claim = wait_for_claim(client, name, timeout_seconds, server)
            if not new_ids <= {kept.id for kept in claim.replicas}:
                raise NotReady(f"The replicas of {name!r} were not replaced: {claim.reason}")
    if as_json:
        print_json(claim)
        return
    for line in describe_replacements(before, claim):
        print_line(line)
    print_claim(claim)


def renew(
    name: ClaimName,
    /,
    *,
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
    project: Project = None,
) -> None:
    """Start a claim's lease afresh."""
    with server.connect(project) as client:
        claim = client.renew(name)
    if as_json:
        print_json(claim)
    else:
        print_claim(claim)


def commit(
    file: FileOrStdin,
    /,
    *,
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
    project: Project = None,
) -> int:
    """Claim, resize and release several claims: all of it, or nothing.

    Args:
        file: Has `claims`, each a name and a request, and names to `release`. Use - for standard input.
    """
    from slotwise.formats.claim_changes import read_batch

    batch = read_batch(load_document(file))
    with server.connect(project) as client:
        try:
            claims = client.commit(batch.claims, release=batch.release, etags=batch.etags)
        except (NoFit, OverQuota) as refusal:
            print_refusal(
                refusal, lambda: client.batch_fixes(batch.claims, release=batch.release), as_json=as_json
            )
            return 1
    if as_json:
        print_json(claims)
        return 0
    if claims:
        print_claims(claims)
    for name in batch.release:
        if name not in batch.claims:
            print_line(f"Released {name}.")
    return 0


def _parse_avoided_cells(word: str) -> tuple[str, list[int]]:
    """Split DEVICE=CELLS into the device and its cells. Any other word is a whole device, with no cells."""
    from slotwise.model.id_ranges import parse_ranges

    device, _, cell_ranges = word.rpartition("=")
    cells = parse_ranges(cell_ranges) if device else []
    return (device, cells) if cells else (word, [])
