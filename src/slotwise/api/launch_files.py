"""This route gives the files with which MPI, torchrun and Slurm run on a claim."""

from typing import get_args

from slotwise.api.request_context import NativeContext
from slotwise.api.route_declaration import PROJECT_PARAMETER, NativeRoute
from slotwise.ledger.claims import find_claim
from slotwise.model.launch_files import LaunchFile, LaunchFormat
from slotwise.server.claim_views import describe_claims
from slotwise.server.http.replies import Reply
from slotwise.server.http.roles import VIEWERS
from slotwise.state.fleet import Fleet
from slotwise.views.documents import claim_view
from slotwise.views.launch_files import launch_file_view

_FORMATS: tuple[LaunchFormat, ...] = get_args(LaunchFormat)


async def get_launch_file(context: NativeContext) -> Reply:
    """A hostfile for MPI and torchrun, or a part of Slurm's config, for all the replicas that have a rank."""
    file_format, vms = context.query["format"].choice(_FORMATS), context.query["vms"].boolean()
    claim = find_claim(context.ledger.fleet, context.project, context.name)

    def describe(fleet: Fleet) -> LaunchFile:
        return launch_file_view(fleet, claim_view(fleet, claim), file_format, vms=vms)

    return Reply(200, await describe_claims(context.ledger, [claim], describe))


_QUERY = {
    "format": f"One of {', '.join(_FORMATS)}. Default: the first.",
    "vms": "`true` lists a VM named CLAIM-RANK for each replica, and not the hosts.",
}

ROUTES = (
    NativeRoute(
        "GET",
        "/v1/claims/{name}/launch-file",
        get_launch_file,
        {200: "The file.", 404: "There is no such claim, or it holds nothing.", 409: "`refused`"},
        reply_type=LaunchFile,
        query=PROJECT_PARAMETER | _QUERY,
        roles=VIEWERS,
    ),
)
