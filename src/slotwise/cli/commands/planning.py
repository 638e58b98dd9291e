"""Holds the commands that ask what would fit, of a server or of files: capacity, plan and fix."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from slotwise.cli.commands.claims import NeedWord
from slotwise.cli.fleet_files import FleetFileOption, FleetOptions
from slotwise.cli.options import (
    ConnectionOptions,
    DeviceProfiles,
    FileOrStdin,
    FullFlag,
    JsonFlag,
    Project,
    RequestOptions,
    is_file_name,
    load_document,
    read_request_words,
)
from slotwise.cli.output.listings import print_claim
from slotwise.cli.output.phrases import commands_for
from slotwise.cli.output.replicas import ReplicaGroup, print_replicas, replica_label
from slotwise.cli.output.terminal import print_json, print_line, warn
from slotwise.cli.times import TimeOption, format_local_time, read_start_option
from slotwise.model.answers import Capacity, PlanAnswer
from slotwise.model.claims import DEFAULT_PROJECT
from slotwise.model.errors import BadInput
from slotwise.model.requests import Plan
from slotwise.model.summaries import describe_span

_AtOption = Annotated[TimeOption, Parameter(help='Ask about this time, such as +2d or "2030-01-31 14:00".')]
_FULL_LIST_ADVICE = "Add --full to list every device."


def capacity(
    *needs: NeedWord,
    at: _AtOption = None,
    fleet: FleetFileOption = None,
    flavor: FileOrStdin | None = None,
    nova_conf: tuple[Path, ...] = (),
    device_profile: DeviceProfiles = (),
    options: RequestOptions = RequestOptions(),
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
    project: Project = None,
) -> None:
    """Count how many replicas of a request fit, or how many guests of a Nova flavor.

    Args:
        flavor: Instead of a request, what `openstack flavor show NAME -f json` printed.
        nova_conf: The nova.conf that has the flavor's aliases. May repeat.
    """
    at = None if at is None else read_start_option(at, "--at")
    if flavor:
        from slotwise.cli.nova_files import count_guests, load_flavor_and_cloud

        if needs or options != RequestOptions():
            raise BadInput("A flavor is the whole request. Leave out the other needs and options.")
        if fleet:
            raise BadInput("A --flavor is counted by a server. Leave out --fleet, or give a request instead.")
        nova_flavor, cloud = load_flavor_and_cloud(flavor, nova_conf, device_profile)
        with server.connect(project) as client:
            answer, why_none = count_guests(nova_flavor, cloud, client, at)
        _echo_time(at, as_json=as_json)
        _print_guest_count(answer, nova_flavor.name, as_json=as_json)
        if why_none:
            warn(why_none)
        return
    if nova_conf or device_profile:
        raise BadInput("--nova-conf and --device-profile are for a --flavor. Give one, or leave them out.")
    request = read_request_words(options, needs)
    if fleet:
        from slotwise.cli.offline_plans import count_replicas

        sandbox = FleetOptions(fleet=fleet).build_sandbox()
        answer = count_replicas(sandbox.fleet, project or DEFAULT_PROJECT, request, at)
    else:
        with server.connect(project) as client:
            answer = client.capacity(request, at=at)
    _echo_time(at, as_json=as_json)
    _print_replica_count(answer, as_json=as_json)


def plan(
    *request: Annotated[str, Parameter(allow_leading_hyphen=True)],
    without: tuple[str, ...] = (),
    at: _AtOption = None,
    options: RequestOptions = RequestOptions(),
    what_if: FleetOptions = FleetOptions(),
    full: FullFlag = False,
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
    project: Project = None,
) -> int:
    """Show where requests would fit together, or what is short. Nothing is held.

    Args:
        request: Needs, as for claim; or files, each with one request or with a list under `requests`.
        without: Count this claim's devices as free. May repeat.
    """
    labels, asked_plan = _read_plan(request, options, may_be_empty=bool(what_if.lose))
    asked_plan = Plan(asked_plan.requests, asked_plan.without + without)
    at = None if at is None else read_start_option(at, "--at")
    if not what_if:
        with server.connect(project) as client:
            answer = client.plan(asked_plan.requests, without=asked_plan.without, at=at)
    elif len(asked_plan.requests) == 1 and not (asked_plan.without or what_if.lose or at):
        from slotwise.cli.offline_plans import preview_claim

        claim = preview_claim(what_if.build_sandbox(), project or DEFAULT_PROJECT, asked_plan.requests[0])
        if as_json:
            print_json(claim)
        else:
            state = "would be granted" if claim.replicas else "would wait"
            print_claim(claim, state=state, full=full, see_all=_FULL_LIST_ADVICE)
        return 0
    else:
        from slotwise.cli.offline_plans import answer_plan

        answer, evacuee_labels = answer_plan(
            what_if.build_sandbox().fleet, project or DEFAULT_PROJECT, asked_plan, what_if.lose, at
        )
        labels += evacuee_labels
    _echo_time(at, as_json=as_json)
    if as_json:
        print_json(answer)
    else:
        _print_plan_answer(answer, labels, full=full, is_labelled=len(labels) > 1 or bool(what_if.lose))
    return 0 if answer.fits else 1


def fix(
    *needs: NeedWord,
    options: RequestOptions = RequestOptions(),
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
    project: Project = None,
) -> int:
    """Show the smallest changes after which a request would be granted."""
    request = read_request_words(options, needs)
    with server.connect(project) as client:
        answer = client.fixes(request)
    if as_json:
        print_json(answer)
    elif answer.fits:
        print_line("It fits as it is.")
    elif answer.fixes:
        print_line("Any one of these will do:")
        for proposal in answer.fixes:
            print_line(f"  {proposal.detail}{'' if proposal.is_least else ' (Less may do.)'}")
            for command in commands_for(proposal):
                print_line(f"      {command}")
    elif answer.fits is None:
        print_line("Undecided: the search ran out of budget. Ask for fewer replicas, or drop a rule.")
    else:
        print_line("No single change was found. `slotwise plan` says what is short.")
    return 0 if answer.fits or answer.fixes else 1


def _echo_time(at: str | None, *, as_json: bool) -> None:
    from slotwise.formats.ends import resolve_time

    if at and not as_json:
        print_line(f"At {format_local_time(resolve_time(at, datetime.now(UTC)))}:")


def _print_guest_count(answer: Capacity, flavor_name: str, *, as_json: bool) -> None:
    if as_json:
        print_json(answer)
        return
    clause = f"{answer.fits} {'guest' if answer.fits == 1 else 'guests'} of {flavor_name} would start"
    print_line(f"{clause}." if answer.exact else f"At least {clause}.")


def _print_replica_count(answer: Capacity, *, as_json: bool) -> None:
    if as_json:
        print_json(answer)
        return
    clause = "1 replica fits" if answer.fits == 1 else f"{answer.fits} replicas fit"
    print_line(f"{clause}." if answer.exact else f"At least {clause}: the search was cut short.")


def _read_plan(
    words: Sequence[str], options: RequestOptions, *, may_be_empty: bool
) -> tuple[list[str], Plan]:
    """Return a label for each request, and the plan that files or one request's needs and options give."""
    from slotwise.formats.requests import read_plan, read_request

    has_options = options != RequestOptions()
    if may_be_empty and not words and not has_options:
        return [], Plan(())
    if has_options or not words or not all(map(is_file_name, words)):
        return ["the request"], Plan((read_request_words(options, tuple(words)),))
    labels: list[str] = []
    merged = Plan(())
    for file_name in words:
        document = load_document(Path(file_name))
        if document["requests"]:
            file_plan = read_plan(document)
            labels += (f"{file_name}[{index}]" for index in range(len(file_plan.requests)))
        else:
            file_plan = Plan((read_request(document),))
            labels.append(file_name)
        merged = Plan(merged.requests + file_plan.requests, merged.without + file_plan.without)
    return labels, merged


def _print_plan_answer(answer: PlanAnswer, labels: Sequence[str], *, full: bool, is_labelled: bool) -> None:
    print_line({True: "It fits.", False: "It does not fit.", None: "Undecided."}[answer.fits])
    if answer.detail and (len(labels) == 1 or not answer.shortfalls):
        print_line(answer.detail)
    else:
        for shortfall in answer.shortfalls:
            print_line(f"  {labels[shortfall.request]} is {shortfall.detail}. {shortfall.why or ''}".rstrip())
    titles = labels if is_labelled else [""]
    for title, span in zip(titles, answer.spans, strict=False):
        if span:
            print_line(f"{f'Span of {title}' if title else 'Span'}: {describe_span(span)}")
    groups = [
        ReplicaGroup([(f"{title} {replica_label(replica)}".lstrip(), replica) for replica in replicas], title)
        for title, replicas in zip(titles, answer.placements, strict=False)
    ]
    print_replicas(groups, full=full, see_all=_FULL_LIST_ADVICE)
