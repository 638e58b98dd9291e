"""Importing a fabric: the file that is sent, the layout that it describes, and what that would change."""

from slotwise.model.base import Value
from slotwise.model.fabrics import Levels
from slotwise.model.summaries import list_some


class FabricFile(Value, frozen=True):
    """The `text` of Slurm's topology.conf, of ibnetdiscover's output, or of a CSV file.

    `levels` renames its levels, the widest first. `source` names it in errors. An import that has the
    `digest` of a diff is refused unless it would make just those changes.
    """

    text: str
    levels: Levels = ()
    source: str | None = None
    digest: str | None = None


class Layout(Value, frozen=True):
    """What a file says: by each host's name there, its domain at each of the `levels`, or None."""

    levels: Levels
    domains_by_host: dict[str, tuple[str | None, ...]]
    notes: tuple[str, ...] = ()


class Relabelling(Value, frozen=True, omit_defaults=False):
    """The `labels` of one host that an import sets, or removes where they are null.

    `before` and `after` have the host's values of those attributes, whether labelled or reported.
    """

    host: str
    labels: dict[str, str | None]
    before: dict[str, str | None]
    after: dict[str, str | None]

    def describe(self, level: str) -> str:
        """Say what becomes of one level's value."""
        if level not in self.labels:
            return "unchanged"
        before, after = self.before[level], self.after[level]
        return (
            f"{after} (as reported)"
            if after and before == after
            else f"{before or 'none'} -> {after or 'none'}"
        )


class FabricDiff(Value, frozen=True, omit_defaults=False):
    """What importing a file would change: the fleet's levels, and the labels in `changes`.

    `matched_hosts` counts the hosts that both the file and the fleet have, and `domains` the domains that
    they would be in. `inexact_names` has the host for each name in the file that matched in another case,
    or as a short name and a full one. `ambiguous_names` has the hosts that a name could mean, where that
    cannot be told. `unknown_names` are in the file alone. `unlisted_hosts` are in the fleet alone, and keep
    their labels. `digest` stands for the changes.
    """

    old_levels: Levels
    levels: Levels
    matched_hosts: int
    domains: dict[str, int]
    changes: tuple[Relabelling, ...]
    inexact_names: dict[str, str]
    ambiguous_names: dict[str, tuple[str, ...]]
    unknown_names: tuple[str, ...]
    unlisted_hosts: tuple[str, ...]
    notes: tuple[str, ...]
    digest: str

    @property
    def has_changes(self) -> bool:
        return bool(self.matched_hosts and (self.changes or self.levels != self.old_levels))

    def name_lists(self) -> dict[str, list[str]]:
        """Return the names that did not simply match, under headings for people. Empty lists are left out."""
        lists = {
            "Matched under another name": [f"{name} as {host}" for name, host in self.inexact_names.items()],
            "Left out, since the match is not certain": [
                f"{name} ({list_some(hosts)})" for name, hosts in self.ambiguous_names.items()
            ],
            "In the file, but not in the fleet": list(self.unknown_names),
            "Not in the file, so left as they are": list(self.unlisted_hosts),
        }
        return {heading: names for heading, names in lists.items() if names}
