"""Commands that ask what would fit, of a server or of files."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from slotwise.cli.claims import Need
from slotwise.cli.fleets import FleetOptions
from slotwise.cli.options import (
    DeviceProfiles,
    File,
    Json,
    Project,
    RequestOptions,
    Server,
    is_file,
    read_file,
    request_from,
)
from slotwise.cli.output import print_json, say, warn
from slotwise.cli.tables import print_claim, print_replicas
from slotwise.model.answers import PlanAnswer
from slotwise.model.claims import DEFAULT_PROJECT
from slotwise.model.errors import BadInput
from slotwise.model.requests import Plan, Request

if TYPE_CHECKING:
    from slotwise.commands.sandbox import Sandbox


def capacity(
    *needs: Need,
    flavor: File | None = None,
    nova_conf: tuple[Path, ...] = (),
    device_profile: DeviceProfiles = (),
    options: RequestOptions = RequestOptions(),
    as_json: Json = False,
    server: Server = Server(),
    project: Project = None,
) -> None:
    """Count how many replicas of a request fit now, or how many guests of a Nova flavor.

    Args:
        flavor: Instead of a request, what `openstack flavor show NAME -f json` printed.
        nova_conf: The nova.conf that has the flavor's aliases. May repeat.
    """
    if flavor:
        from slotwise.cli.nova import count_guests, read_guest

        if needs or options != RequestOptions():
            raise BadInput("A flavor is the whole request. Leave out the other needs and options.")
        guest, cloud = read_guest(flavor, nova_conf, device_profile)
        with server.connect(project) as client:
            answer, why = count_guests(guest, cloud, client)
        fit = f"{answer.fits} guest{'s' * (answer.fits != 1)} of {guest.name} would start"
        print_json(answer) if as_json else say(f"{fit}." if answer.exact else f"At least {fit}.")
        if why:
            warn(why)
        return
    if nova_conf or device_profile:
        raise BadInput("--nova-conf and --device-profile are for a --flavor. Give one, or leave them out.")
    request = request_from(options, needs)
    with server.connect(project) as client:
        answer = client.capacity(request)
    fit = "1 replica fits" if answer.fits == 1 else f"{answer.fits} replicas fit"
    print_json(answer) if as_json else say(
        f"{fit}." if answer.exact else f"At least {fit}: the search was cut short."
    )


def plan(
    *request: Annotated[str, Parameter(allow_leading_hyphen=True)],
    without: tuple[str, ...] = (),
    options: RequestOptions = RequestOptions(),
    what_if: FleetOptions = FleetOptions(),
    as_json: Json = False,
    server: Server = Server(),
    project: Project = None,
) -> int:
    """Show where requests would fit together, or what is short. Nothing is held.

    Args:
        request: Needs, as for claim; or files, each with one request or with a list under `requests`.
        without: Count this claim's devices as free. May repeat.
    """
    labels, wanted = _read_plan(request, options, may_be_empty=bool(what_if.lose))
    wanted = Plan(wanted.requests, wanted.without + without)
    if not what_if:
        with server.connect(project) as client:
            answer = client.plan(wanted.requests, without=wanted.without)
    elif len(wanted.requests) == 1 and not (wanted.without or what_if.lose):
        _show_claim(what_if.sandbox(), project or DEFAULT_PROJECT, wanted.requests[0], as_json)
        return 0
    else:
        answer, evacuees = _plan_offline(what_if.sandbox(), project or DEFAULT_PROJECT, wanted, what_if.lose)
        labels += evacuees
    print_json(answer) if as_json else _print_answer(answer, labels)
    return 0 if answer.fits else 1


def fix(
    *needs: Need,
    options: RequestOptions = RequestOptions(),
    as_json: Json = False,
    server: Server = Server(),
    project: Project = None,
) -> int:
    """Show the smallest changes after which a request would be granted."""
    request = request_from(options, needs)
    with server.connect(project) as client:
        found = client.fixes(request)
    if as_json:
        print_json(found)
    elif found.fits:
        say("It fits as it is.")
    else:
        say(
            "Any one of these will do:"
            if found.fixes
            else "No single change was found. `slotwise plan` says what is short."
        )
        for own in found.fixes:
            say(f"  {own.detail}{'' if own.is_least else ' (Less may do.)'}")
    return 0 if found.fits or found.fixes else 1


def _read_plan(
    words: Sequence[str], options: RequestOptions, *, may_be_empty: bool
) -> tuple[list[str], Plan]:
    """And what to call each request."""
    from slotwise.documents.requests import read_plan, read_request

    if not (words and all(map(is_file, words)) and options == RequestOptions()):
        if may_be_empty and not words and options == RequestOptions():
            return [], Plan(())
        return ["the request"], Plan((request_from(options, tuple(words)),))
    labels: list[str] = []
    whole = Plan(())
    for word in words:
        document = read_file(Path(word))
        part = read_plan(document) if document["requests"] else Plan((read_request(document),))
        labels += (f"{word}[{n}]" if document["requests"] else word for n in range(len(part.requests)))
        whole = Plan(whole.requests + part.requests, whole.without + part.without)
    return labels, whole


def _show_claim(sandbox: "Sandbox", project: str, request: Request, as_json: bool) -> None:
    from slotwise.fleet.views import claim_view

    name = next(own for own in ("plan", "plan-of-this-request") if (project, own) not in sandbox.fleet.claims)
    claim = claim_view(sandbox.fleet, sandbox.grant(project, name, request))
    print_json(claim) if as_json else print_claim(
        claim, state="would be granted" if claim.replicas else "would wait"
    )


def _plan_offline(
    sandbox: "Sandbox", project: str, wanted: Plan, lost: Sequence[str]
) -> tuple[PlanAnswer, list[str]]:
    from slotwise.commands.claims import find_claim
    from slotwise.commands.plans import plan_answer, plan_question, with_evacuees
    from slotwise.commands.sharing import resolved

    fleet = sandbox.fleet
    if wanted.without and not fleet.claims:
        raise BadInput(
            "--without names claims, and this fleet has none. Use a file from `slotwise export fleet`."
        )
    without = [find_claim(fleet, project, name) for name in dict.fromkeys(wanted.without)]
    question = plan_question(fleet, project, [resolved(fleet, own) for own in wanted.requests], without)
    question, evacuees = with_evacuees(fleet, question, lost, without)
    return plan_answer(question, fleet.hosts), [f"claim {own.project}/{own.name}" for own in evacuees]


def _print_answer(answer: PlanAnswer, labels: Sequence[str]) -> None:
    say({True: "It fits.", False: "It does not fit.", None: "Undecided."}[answer.fits])
    if answer.detail and (len(labels) == 1 or not answer.shortfalls):
        say(answer.detail)
    else:
        for own in answer.shortfalls:
            say(f"  {labels[own.request]} is {own.detail}.")
    print_replicas(
        (f"{label} {own.id}" if len(labels) > 1 else str(own.id), own)
        for label, replicas in zip(labels, answer.placements, strict=False)
        for own in replicas
    )
