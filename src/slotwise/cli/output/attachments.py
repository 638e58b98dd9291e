"""Prints what attaches a claim. Notes go to standard error, so that the rest can be piped."""

import shlex
from collections.abc import Iterable
from typing import Literal

from slotwise.attach.pools import sum_pools
from slotwise.cli.output.terminal import print_json, warn
from slotwise.model.claims import Attachment, Claim
from slotwise.model.domains import Domain
from slotwise.model.errors import BadInput, NotReady
from slotwise.model.launch_files import LaunchFile

AttachFormat = Literal[
    "libvirt", "libvirt-numa", "domain", "qemu", "qemu-machine", "cpuset", "cdi", "cdi-device"
]


def print_attachment(
    claim: Claim,
    replica_id: int | None,
    attachment: Attachment,
    output_format: AttachFormat | None,
    *,
    as_json: bool,
) -> int:
    """Print one form of an attachment, and return the command's exit status."""
    if as_json:
        print_json(attachment)
    else:
        is_for_container = claim.request is not None and claim.request.attach == "container"
        output_format = output_format or ("cdi" if is_for_container else "libvirt")
        if output_format == "cdi" and attachment.cdi_problem:
            from slotwise.cli.local_cdi import with_local_spec

            attachment = with_local_spec(claim, replica_id, attachment, attachment.cdi_problem)
        _print_form(attachment, output_format, claim.name)
        if any(sum_pools(replica.assignments) for replica in claim.replicas):
            _advise_on_pools(attachment, output_format)
    print_notes(attachment.host, attachment.notes)
    return 0 if attachment.complete else 1


def print_qemu_machine(domain: Domain) -> None:
    print(shlex.join(domain.qemu))
    _advise_taskset(domain.cpuset)


def print_launch_file(file: LaunchFile, *, as_json: bool) -> int:
    """Print a file for MPI or Slurm, and return the command's exit status."""
    if as_json:
        print_json(file)
    else:
        print(file.text, end="")
    for note in file.notes:
        warn(f"note: {note}")
    return 0 if file.complete else 1


def print_notes(host: str, notes: Iterable[str]) -> None:
    for note in notes:
        warn(f"note: on {host}, {note}")


def _print_form(attachment: Attachment, output_format: AttachFormat, claim_name: str) -> None:
    if output_format == "libvirt-numa":
        print(attachment.libvirt_numa, end="")
    elif output_format == "cpuset":
        if not attachment.cpuset:
            raise BadInput(f"Claim {claim_name} holds no CPUs that its host lists. Claim VCPU or PCPU.")
        print(attachment.cpuset)
    elif output_format == "cdi-device":
        if attachment.cdi_device:
            print(attachment.cdi_device)
        elif attachment.complete and attachment.cdi_problem:
            raise NotReady(f"Claim {claim_name} has no CDI device: {attachment.cdi_problem}.")
        elif attachment.complete:
            raise BadInput("Only a container's claim on a managed host has a CDI device. Use --format cdi.")
    elif output_format == "qemu" and attachment.qemu:
        print(shlex.join(attachment.qemu))
    elif attachment.cdi is None and not attachment.cdi_problem:
        warn(f"Claim {claim_name} has no device with a handle, so there is nothing to attach.")
    elif output_format == "cdi":
        print_json(attachment.cdi)
    elif output_format == "libvirt":
        print(attachment.libvirt.rstrip())


def _advise_on_pools(attachment: Attachment, output_format: AttachFormat) -> None:
    """Say how to give a workload the claimed CPUs and memory, where this format has no place for them."""
    if output_format == "libvirt":
        warn("note: --format libvirt-numa has the claim's CPUs and memory, and --format domain has it all.")
    elif output_format == "qemu":
        _advise_taskset(attachment.cpuset)
    elif output_format in ("cdi", "cdi-device") and attachment.cpuset:
        warn(f"note: CDI cannot give CPUs. Run the container with: --cpuset-cpus {attachment.cpuset}")


def _advise_taskset(cpuset: str) -> None:
    if cpuset:
        warn(f"note: QEMU cannot pin itself. Start it with: taskset -c {cpuset}")
