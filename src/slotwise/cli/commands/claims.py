"""Holds the commands that make, list, show, attach and release claims."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from slotwise.cli.domain_files import is_regular_file, read_domain_file, update_domain_file
from slotwise.cli.options import (
    ClassFilter,
    ConnectionOptions,
    FullFlag,
    JsonFlag,
    OnHostFilter,
    Project,
    RequestOptions,
)
from slotwise.cli.output.attachments import (
    AttachFormat,
    print_attachment,
    print_launch_file,
    print_notes,
    print_qemu_machine,
)
from slotwise.cli.output.listings import print_claim, print_claims, print_queue
from slotwise.cli.output.phrases import format_command
from slotwise.cli.output.refusals import print_early_refusal, print_refusal
from slotwise.cli.output.terminal import print_json, print_line
from slotwise.cli.wait_options import WaitOptions, wait_for_claim
from slotwise.model.claims import Claim
from slotwise.model.errors import BadInput, NoFit, OverQuota
from slotwise.model.id_ranges import format_ranges
from slotwise.model.launch_files import LaunchFormat

ClaimName = Annotated[str, Parameter(help="The claim's name.")]
NeedWord = Annotated[
    str,
    Parameter(
        help="What one replica gets, each as CLASS[:TYPE][=COUNT][,TRAIT][,ATTRIBUTE=VALUE]. "
        "A VF's settings follow, as in ,network.vlan=7. After `else`, an alternative."
    ),
]


def claim(
    name: ClaimName,
    /,
    *needs: NeedWord,
    options: RequestOptions = RequestOptions(),
    waiting: WaitOptions = WaitOptions(),
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
    project: Project = None,
) -> int:
    """Claim devices, as in: slotwise claim train-42 PGPU=2 SRIOV_NET_VF=1 --same numa"""
    if "=" in name:
        raise BadInput(f"The claim's name comes first, as in: slotwise claim my-job {shlex.quote(name)}")
    request, timeout_seconds = options.to_request(needs), waiting.timeout_seconds()
    with server.connect(project) as client:
        try:
            granted = client.claim(name, request)
        except (NoFit, OverQuota) as refusal:
            if refusal.earliest and not as_json:
                words = (*needs, *options.as_words(), "--queue", *server.as_words())
                command = None if options.file else format_command("claim", project, name, words)
                print_early_refusal(refusal, refusal.earliest, command)
            else:
                print_refusal(refusal, lambda: client.fixes(request), as_json=as_json)
            return 1
        if waiting.wait or granted.state == "failed":
            granted = wait_for_claim(client, name, timeout_seconds, server)
    if as_json:
        print_json(granted)
    else:
        print_claim(granted)
    return 0


def claims(
    *,
    host: OnHostFilter = None,
    resource_class: ClassFilter = None,
    state: Annotated[str | None, Parameter(help="Only those in this state, such as waiting.")] = None,
    all_projects: Annotated[bool, Parameter(alias="-A", help="Of every project.")] = False,
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
    project: Project = None,
) -> None:
    """List claims."""
    with server.connect(project) as client:
        matching_claims = list(
            client.claims(host=host, resource_class=resource_class, state=state, all_projects=all_projects)
        )
    if_empty = "No claim matches." if host or resource_class or state else "No claims."
    if as_json:
        print_json(matching_claims)
    else:
        print_claims(matching_claims, if_empty)


def queue(*, as_json: JsonFlag = False, server: ConnectionOptions = ConnectionOptions()) -> None:
    """List the claims that are waiting, in their order."""
    with server.connect() as client:
        waiting_claims = sorted(
            client.claims(state="waiting", all_projects=True), key=lambda claim: claim.position or 0
        )
    if as_json:
        print_json(waiting_claims)
    else:
        print_queue(waiting_claims)


def show(
    name: ClaimName,
    /,
    *,
    full: FullFlag = False,
    waiting: WaitOptions = WaitOptions(),
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
    project: Project = None,
) -> None:
    """Show a claim's devices and handles, or their totals if they are many."""
    timeout_seconds = waiting.timeout_seconds()
    with server.connect(project) as client:
        claim = (
            wait_for_claim(client, name, timeout_seconds, server) if waiting.wait else client.get_claim(name)
        )
    if as_json:
        print_json(claim)
    else:
        print_claim(claim, full=full)


def attach(
    name: ClaimName,
    /,
    *,
    format: Literal[AttachFormat, LaunchFormat] | None = None,
    into: Annotated[Path | None, Parameter(allow_leading_hyphen=True)] = None,
    release_on_shutdown: Annotated[bool | None, Parameter(negative="--no-release-on-shutdown")] = None,
    replica: int | None = None,
    destination: bool = False,
    vms: bool = False,
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
    project: Project = None,
) -> int:
    """Print what attaches a claim: a whole VM, libvirt XML, QEMU arguments, CDI, or files for MPI and Slurm.

    Args:
        format: Default: libvirt for a VM's claim, cdi for a container's. domain and qemu-machine are a whole
            VM. libvirt-numa goes beside the domain's devices, and cdi-device is what podman's --device takes.
            hostfile, machinefile (MPICH's) and Slurm's three .conf files cover all the replicas.
        into: Merge the domain into this file of libvirt XML. With -, filter standard input.
        release_on_shutdown: Have the libvirt hook release the claim when the domain stops.
        replica: Its number, as `slotwise show` lists it. Needed if there are several.
        destination: Of the move that it is making.
        vms: In a file for MPI or Slurm, list a VM named CLAIM-RANK for each replica, and not the hosts.
    """
    if format in ("hostfile", "machinefile", "topology.conf", "gres.conf", "nodes.conf"):
        if into or release_on_shutdown is not None or replica is not None or destination:
            raise BadInput(f"--format {format} covers the whole claim. Leave out the flags for one replica.")
        with server.connect(project) as client:
            return print_launch_file(client.launch_file(name, format, vms=vms), as_json=as_json)
    if vms:
        raise BadInput("--vms is for MPI's and Slurm's files. Add a --format, such as hostfile.")
    if into or release_on_shutdown is not None:
        if format not in (None, "domain"):
            raise BadInput("--into and --release-on-shutdown are for a libvirt domain. Use --format domain.")
        format = "domain"
    own_xml = read_domain_file(into) if into else None
    with server.connect(project) as client:
        claim = client.get_claim(name)
        replica = _destination_id(claim, replica) if destination else _require_replica_id(claim, replica)
        if format not in ("domain", "qemu-machine"):
            attachment = client.attachment(name, replica=replica)
            return print_attachment(claim, replica, attachment, format, as_json=as_json)
        domain = client.domain(name, replica=replica, into=own_xml, release_on_shutdown=release_on_shutdown)
    is_in_place = into is not None and is_regular_file(into)
    if into and is_in_place:
        update_domain_file(into, own_xml, domain.xml)
    if as_json:
        print_json(domain)
    elif format == "qemu-machine":
        print_qemu_machine(domain)
    elif not is_in_place:
        sys.stdout.buffer.write(domain.xml.encode())
    print_notes(domain.host, domain.notes)
    return 0


def release(
    name: ClaimName,
    /,
    *,
    uuid: Annotated[str | None, Parameter(help="Only if the claim still has this uuid.")] = None,
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
    project: Project = None,
) -> None:
    """Release a claim's devices."""
    with server.connect(project) as client:
        client.release(name, uuid=uuid)
    if as_json:
        print_json({"released": name})
    else:
        print_line(f"Released {name}.")


def _require_replica_id(claim: Claim, replica_id: int | None) -> int | None:
    """Return the id that was given. It may be left out only if there is no choice."""
    replica_ids = [held.id for held in (*claim.replicas, *claim.destinations.values())]
    if replica_id is None and len(replica_ids) > 1:
        raise BadInput(
            f"Claim {claim.name} has several replicas. "
            f"Pick one of {format_ranges(replica_ids)} with --replica."
        )
    return replica_id


def _destination_id(claim: Claim, source_id: int | None) -> int:
    """Return the id of a moving replica's destination. If only one replica moves, it need not be named."""
    destination_by_source = {
        claim.replicas[source].id: destination.id for source, destination in claim.destinations.items()
    }
    if not destination_by_source:
        raise BadInput(f"Claim {claim.name} is not moving.")
    if source_id is None and len(destination_by_source) == 1:
        [source_id] = destination_by_source
    if source_id is None or source_id not in destination_by_source:
        raise BadInput(f"Give --replica one of {format_ranges(destination_by_source)}, which are moving.")
    return destination_by_source[source_id]
