"""Holds the commands that list, set and remove quotas, allowances and profiles."""

from collections.abc import Sequence
from typing import Annotated

from cyclopts import App, Parameter

from slotwise.cli.commands.claims import NeedWord
from slotwise.cli.options import (
    ConnectionOptions,
    FileOrStdin,
    JsonFlag,
    RequestOptions,
    load_document,
    read_request_words,
)
from slotwise.cli.output.quotas import print_quotas
from slotwise.cli.output.terminal import print_json, print_line, print_table
from slotwise.model.errors import BadInput
from slotwise.model.networks import ProjectAllowance
from slotwise.model.quotas import MAX_DURATION, QuotaStatus
from slotwise.model.summaries import summarise_request

quotas_app = App(
    name="quotas", help="List, set and remove projects' quotas, and their allowances of network settings."
)
profiles_app = App(name="profiles", help="List, set and remove named requests.")

_DefaultFlag = Annotated[
    bool, Parameter(help="The default quota, which binds every project that has no limit of its own.")
]


@quotas_app.default
@quotas_app.command(name="list")
def list_quotas(
    *,
    default: _DefaultFlag = False,
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
) -> None:
    """List what each project holds, and may hold."""
    with server.connect() as client:
        default_quota, quotas = client.default_quota(), [] if default else list(client.quotas())
    if as_json:
        print_json(default_quota if default else quotas)
    elif default_quota.limits or default_quota.max_duration or default:
        print_quotas([default_quota, *quotas])
    else:
        print_quotas(quotas)


@quotas_app.command(name="set")
def set_quota(
    project: str | None = None,
    /,
    *limits: Annotated[
        str, Parameter(help="Each as CLASS[:TYPE or PRODUCT]=COUNT. A count of none lifts it.")
    ],
    default: _DefaultFlag = False,
    priority: Annotated[int | None, Parameter(help="The highest that its members may ask for.")] = None,
    max_duration: Annotated[
        str | None, Parameter(help="The longest that a claim may last, such as 7d, or none.")
    ] = None,
    exempt: Annotated[
        bool | None, Parameter(negative="--no-exempt", help="The default quota does not bind it.")
    ] = None,
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
) -> None:
    """Set some of a project's limits, as in: slotwise quotas set lab PGPU=8 VGPU:1g.5gb=14"""
    if project and "=" in project:  # With --default, the first word is already a limit.
        limits = (project, *limits)
        project = None
    _require_project_or_default(project, default=default)
    has_options = any(option is not None for option in (priority, max_duration, exempt))
    if default and (priority is not None or exempt is not None):
        raise BadInput("--priority and --exempt are for one project. Name it in place of --default.")
    if not all("=" in word for word in limits) or not (limits or has_options):
        raise BadInput("Give limits such as PGPU=8 or VGPU:1g.5gb=14, or a --priority or a --max-duration.")
    limit_changes, new_duration = _read_limit_changes(limits), _read_max_duration(max_duration)
    with server.connect() as client:
        quotas = (quota for quota in client.quotas() if quota.project == project)
        current = next(quotas, QuotaStatus("", {}, {}, 0)) if project else client.default_quota()
        own_limits = {key: limit for key, limit in current.limits.items() if key not in current.inherited}
        new_limits = {key: limit for key, limit in (own_limits | limit_changes).items() if limit is not None}
        if max_duration is None and MAX_DURATION not in current.inherited:
            new_duration = current.max_duration
        if project:
            status = client.set_quota(
                project,
                new_limits,
                priority=current.priority if priority is None else priority,
                max_duration=new_duration,
                exempt=current.exempt if exempt is None else exempt,
            )
        else:
            status = client.set_default_quota(new_limits, max_duration=new_duration)
    if as_json:
        print_json(status)
    else:
        print_quotas([status])


@quotas_app.command(name="remove")
def remove_quota(
    project: str | None = None,
    /,
    *,
    default: _DefaultFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
) -> None:
    """Remove a project's own quota, or the default. An allowance of network settings stays."""
    _require_project_or_default(project, default=default)
    with server.connect() as client:
        if not project:
            client.remove_default_quota()
            print_line("There is no default quota now.")
            return
        client.remove_quota(project)
        default_quota = client.default_quota()
    has_default = default_quota.limits or default_quota.max_duration
    print_line(f"Project {project} has {'the default' if has_default else 'no'} quota now.")


def _require_project_or_default(project: str | None, *, default: bool) -> None:
    if bool(project) == default:
        raise BadInput("Name either a project, or --default for every project that has no limit of its own.")


def _read_limit_changes(words: Sequence[str]) -> dict[str, int | None]:
    """Read words such as PGPU=8. A limit that is to be lifted reads as None."""
    from slotwise.formats.fields import Field
    from slotwise.formats.quotas import read_quota

    def read_limits(counts: dict[str, str]) -> dict[str, int]:
        return read_quota(Field({"limits": counts}, "the quota")).limits

    count_by_key = {key: count for key, _, count in (word.rpartition("=") for word in words)}
    lifted_limits = read_limits({key: "0" for key, count in count_by_key.items() if count.lower() == "none"})
    new_limits = read_limits({key: count for key, count in count_by_key.items() if count.lower() != "none"})
    return {**dict.fromkeys(lifted_limits), **new_limits}


def _read_max_duration(text: str | None) -> int | None:
    from slotwise.formats.fields import Field
    from slotwise.formats.times import read_duration

    return None if text is None or text.lower() == "none" else read_duration(Field(text, "--max-duration"))


@quotas_app.command(name="allowances")
def list_allowances(*, as_json: JsonFlag = False, server: ConnectionOptions = ConnectionOptions()) -> None:
    """List the network settings that each project's VFs may have."""
    with server.connect() as client:
        allowances = list(client.allowances())
    if as_json:
        print_json(allowances)
    else:
        _print_allowances(allowances)


@quotas_app.command(name="allow")
def set_allowance(
    project: str,
    /,
    *,
    vlans: tuple[str, ...] = (),
    macs: tuple[str, ...] = (),
    guids: tuple[str, ...] = (),
    trust: bool = False,
    max_rate: str | None = None,
    file: Annotated[FileOrStdin | None, Parameter(alias="-f")] = None,
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
) -> None:
    """Replace the network settings that a project's VFs may have, as in: slotwise quotas allow lab --vlans 7

    Args:
        vlans: Such as 100-109,200. A VF that names none gets the lowest. 0 is no VLAN.
        macs: Addresses, and ranges as FIRST-LAST. A VF that names none gets the first that is free.
        guids: The same, for InfiniBand.
        trust: Its VFs may be trusted.
        max_rate: The highest rate, in Mbit/s. A VF that names none gets this.
        file: The allowance in YAML or JSON, instead of these options. Use - for standard input.
    """
    from slotwise.formats.fields import Field
    from slotwise.formats.networks import read_allowance

    options = {"vlans": vlans, "macs": macs, "guids": guids, "trust": trust, "max_rate": max_rate}
    given = {name: value for name, value in options.items() if value}
    if bool(file) == bool(given):
        raise BadInput("Say what is allowed, either with options such as --vlans 100-109 or in a --file.")
    allowance = read_allowance(load_document(file) if file else Field(given, "the allowance"))
    with server.connect() as client:
        stored = client.set_allowance(project, allowance)
    if as_json:
        print_json(stored)
    else:
        _print_allowances([stored])


@quotas_app.command(name="disallow")
def remove_allowance(project: str, /, *, server: ConnectionOptions = ConnectionOptions()) -> None:
    """Remove a project's allowance. Its members may then set nothing, and its new VFs get no settings."""
    with server.connect() as client:
        client.remove_allowance(project)
    print_line(f"Project {project} has no allowance now.")


@profiles_app.default
@profiles_app.command(name="list")
def list_profiles(*, as_json: JsonFlag = False, server: ConnectionOptions = ConnectionOptions()) -> None:
    """List profiles. --json shows each in full."""
    with server.connect() as client:
        profiles = list(client.profiles())
    rows = (
        (
            profile.name,
            summarise_request(profile.request),
            "; ".join(map(str, profile.request.rules + profile.request.hosts.rules)),
        )
        for profile in profiles
    )
    if as_json:
        print_json(profiles)
    else:
        print_table(("NAME", "NEEDS", "RULES"), rows, "No profiles.")


@profiles_app.command(name="set")
def set_profile(
    name: str,
    /,
    *needs: NeedWord,
    options: RequestOptions = RequestOptions(),
    server: ConnectionOptions = ConnectionOptions(),
) -> None:
    """Keep a request under a name, as in: slotwise profiles set gpu-large PGPU=2 --same numa"""
    request = read_request_words(options, needs)
    with server.connect() as client:
        client.set_profile(name, request)
    print_line(f"Use it as in: slotwise claim NAME --profile {name}")


@profiles_app.command(name="remove")
def remove_profile(name: str, /, *, server: ConnectionOptions = ConnectionOptions()) -> None:
    """Remove a profile. Claims that were made from it stay."""
    with server.connect() as client:
        client.remove_profile(name)
    print_line(f"Removed {name}.")


def _print_allowances(allowances: list[ProjectAllowance]) -> None:
    rows = (
        (
            entry.project,
            entry.allowance.vlans or None,
            ",".join(entry.allowance.macs) or None,
            ",".join(entry.allowance.guids) or None,
            "yes" if entry.allowance.trust else "no",
            entry.allowance.max_rate,
        )
        for entry in allowances
    )
    headers = ("PROJECT", "VLANS", "MACS", "GUIDS", "TRUST", "MAX RATE")
    print_table(headers, rows, "No project has an allowance.")
