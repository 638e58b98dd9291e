"""Holds `slotwise exec`, which runs one command with devices of its own."""

import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from uuid import uuid4

from cyclopts import Parameter

from slotwise.cli.commands.machine import ConfigFile, MachineOptions
from slotwise.cli.options import ConnectionOptions, Project, RequestOptions, read_request_words
from slotwise.cli.output.terminal import warn
from slotwise.model.access import SECRET_VARIABLES
from slotwise.model.claims import Claim
from slotwise.model.errors import BadInput, NotFound, NotReady, Refused, SlotwiseError
from slotwise.model.handles import Handle
from slotwise.model.id_ranges import parse_ranges
from slotwise.model.requests import Request
from slotwise.model.reservations import ReservationStatus

if TYPE_CHECKING:
    from slotwise.client.client import Client

_FORWARDED_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
_MACHINE_ROOT = Path("/")


def execute(
    *needs: Annotated[
        str, Parameter(help="Needs as for claim, or a request file; then --, and the command.")
    ],
    command: Annotated[tuple[str, ...], Parameter(parse=False)] = (),
    name: Annotated[str | None, Parameter(help="The claim's name. Default: a new one")] = None,
    for_container: Annotated[
        bool, Parameter(help="The command starts a container, and gives it $SLOTWISE_CDI_DEVICE.")
    ] = False,
    options: RequestOptions = RequestOptions(),
    config: ConfigFile = None,
    server: ConnectionOptions = ConnectionOptions(),
    project: Project = None,
) -> int:
    """Claim devices of this machine, run a command, and release them: slotwise exec PGPU=1 -- ./train.py

    The command finds them in its environment. Its exit status is passed on.
    """
    if not command:
        raise BadInput("Give the command after --, as in: slotwise exec PGPU=1 -- nvidia-smi")
    request = _restrict_to_this_host(read_request_words(options, needs, default_attach="container"), config)
    name = name or f"exec-{uuid4().hex[:12]}"
    # These signals then raise SystemExit, so the claim is released on the way out.
    _catch_signals(lambda received: sys.exit(128 + received))
    with server.connect(project) as client:
        with suppress(NotFound):
            client.get_claim(name)
            raise BadInput(f"Claim {name!r} exists, and would be released at the end. Give another --name.")
        if request.reservation and not (request.needs or request.profile):
            _require_one_replica(client.reservation(request.reservation))
        return _claim_and_run(client, name, request, command, for_container=for_container)


def _catch_signals(handler: Callable[[int], None]) -> None:
    """Catch the signals that end a job. A script's background job ignores SIGINT, and so must its command."""
    interrupt = () if signal.getsignal(signal.SIGINT) == signal.SIG_IGN else (signal.SIGINT,)
    for signal_number in (*interrupt, *_FORWARDED_SIGNALS):
        signal.signal(signal_number, lambda received, _: handler(received))


def _restrict_to_this_host(request: Request, config: Path | None) -> Request:
    """Return a request that can be placed only on this machine, unless it names a host itself."""
    from msgspec.structs import replace

    if request.replicas > 1:
        raise BadInput("exec runs one command on one host. Leave out the replicas, or use `slotwise claim`.")
    where = request.hosts.where
    if "host" not in where:
        where = where | {"host": MachineOptions(config=config).host_name()}
    return replace(request, hosts=replace(request.hosts, where=where))


def _require_one_replica(reservation: ReservationStatus) -> None:
    if reservation.request.replicas > 1:
        raise BadInput(
            f"Reservation {reservation.name!r} has {reservation.request.replicas} replicas, and exec runs "
            "one command on one host. Give the needs of that command, such as PGPU=1."
        )


def _claim_and_run(
    client: "Client", name: str, request: Request, command: tuple[str, ...], *, for_container: bool
) -> int:
    """Claim, run the command, and release. A claim whose outcome is unknown is released too."""
    may_be_held = True
    try:
        try:
            client.claim(name, request)
        except (Refused, BadInput):
            may_be_held = False
            raise
        claim = client.wait(name)
        if claim.request and claim.request.lease:
            renewal_arguments = (client, name, claim.request.lease)
            threading.Thread(target=_keep_renewing, args=renewal_arguments, daemon=True).start()
        variables = _fetch_variables(client, name, request)
        if request.attach == "container":
            units = (unit for replica in claim.replicas for unit in replica.assignments)
            handles = [unit.handle for unit in units if unit.handle]
            variables |= _list_gpus(handles, for_container=for_container)
        if for_container:
            _require_cdi_device(claim, variables)
        return _run_child(command, variables)
    finally:
        if may_be_held:
            _release_or_warn(client, name)


def _fetch_variables(client: "Client", name: str, request: Request) -> dict[str, str]:
    """Return the environment variables through which the command finds the claim's devices."""
    attachment = client.attachment(name)
    for note in attachment.notes:
        warn(f"note: {note}")
    if not attachment.complete:
        _refuse_missing_units(client, name)
    variables = attachment.variables | {"SLOTWISE_CLAIM": name}
    if attachment.cdi_device:
        variables["SLOTWISE_CDI_DEVICE"] = attachment.cdi_device
    if request.attach == "vm" and attachment.qemu:
        variables["SLOTWISE_QEMU_ARGUMENTS"] = shlex.join(attachment.qemu)
    return variables


def _list_gpus(handles: Sequence[Handle], *, for_container: bool) -> dict[str, str]:
    """Return the lists of GPUs that the attachment lacks, or raise if the command would see others'."""
    from slotwise.cli.gpu_lists import complete_gpu_lists, hide_unclaimed_gpus

    if any(handle.kind == "mig" and not handle.device_nodes for handle in handles):
        raise NotReady("A MIG instance does not exist, so nothing was run. Create it, or set `manage: true`.")
    lists = complete_gpu_lists(_MACHINE_ROOT, handles)
    if lists.impossible and not for_container:
        raise BadInput(
            f"{lists.impossible[0]} cannot name just these GPUs or partitions, since they have no UUIDs of "
            "their own, so nothing was run. Only a container keeps a program to them: slotwise exec "
            "--for-container NEEDS -- sh -c 'podman run --device \"$SLOTWISE_CDI_DEVICE\" IMAGE'"
        )
    hidden = dict.fromkeys(lists.impossible, "")  # An empty list hides every GPU.
    return lists.variables | hidden | hide_unclaimed_gpus(_MACHINE_ROOT, handles)


def _require_cdi_device(claim: Claim, variables: dict[str, str]) -> None:
    """Raise `NotReady` unless the host has a CDI spec for the claim."""
    handles = (unit.handle for replica in claim.replicas for unit in replica.assignments)
    problem = next((handle.cdi_problem for handle in handles if handle and handle.cdi_problem), None)
    if problem or "SLOTWISE_CDI_DEVICE" not in variables:
        cause = problem or "only a container's claim on a managed host has one. Set `manage: true`"
        raise NotReady(f"There is no CDI device, so nothing was run: {cause}.")


def _release_or_warn(client: "Client", name: str) -> None:
    try:
        with suppress(NotFound):
            client.release(name)
    except SlotwiseError as error:
        warn(f"warning: {name} may still be held: {error.detail} Then run: slotwise release {name}")


def _refuse_missing_units(client: "Client", name: str) -> None:
    """Raise `NotReady` if a unit is missing. A command that is told of no GPU would take all that it sees."""
    if any(unit.missing for replica in client.get_claim(name).replicas for unit in replica.assignments):
        raise NotReady("A device has gone missing since it was granted, so nothing was run. Try again.")


def _keep_renewing(client: "Client", name: str, lease_seconds: int) -> None:
    while True:
        time.sleep(lease_seconds / 3)
        with suppress(SlotwiseError, RuntimeError):  # A closed client raises RuntimeError.
            client.renew(name)


@contextmanager
def _on_cpus(cpuset: str | None) -> Iterator[None]:
    """Keep this thread, and so a command that it starts, to the claim's CPUs if it has any."""
    if not cpuset:
        yield
        return
    own_cpus = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, parse_ranges(cpuset))
    except OSError:
        raise NotReady(
            f"This process may use none of the claimed CPUs, {cpuset}, so nothing was run. Widen its cgroup."
        ) from None
    try:
        yield
    finally:
        os.sched_setaffinity(0, own_cpus)


def _run_child(command: tuple[str, ...], variables: dict[str, str]) -> int:
    """Run a command without Slotwise's secrets in its environment, and return its status as a shell would."""
    inherited = {key: value for key, value in os.environ.items() if key not in SECRET_VARIABLES}
    # A signal that interrupted the start would release the claim under a running command, so it is held back.
    early_signals: list[int] = []
    _catch_signals(early_signals.append)
    try:
        with _on_cpus(variables.get("SLOTWISE_CPUSET")):
            child = subprocess.Popen(command, env=inherited | variables)
    except OSError as error:
        warn(f"slotwise: {command[0]}: {error.strerror}.")
        return 127 if isinstance(error, FileNotFoundError) else 126
    signal.signal(signal.SIGINT, lambda *_: None)  # The terminal sends it to the child too.
    for signal_number in _FORWARDED_SIGNALS:
        signal.signal(signal_number, lambda received, _: child.send_signal(received))
    for early_signal in early_signals:
        child.send_signal(early_signal)
    status = child.wait()
    return status if status >= 0 else 128 - status
