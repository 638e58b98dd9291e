"""A request: what a workload wants, and the rules that bind its units."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import product
from typing import Literal

from msgspec import field
from msgspec.structs import replace

from slotwise.model.base import Value
from slotwise.model.networks import Network, settable_attribute

Where = dict[str, str | tuple[str, ...]]
Strength = Literal["required", "if_known", "preferred"]
Attach = Literal["vm", "container"]
Policy = Literal["pack", "spread"]
ResourceKey = tuple[str, str | None]  # A resource class and a type. None stands for any type.

UNIT_NAME = "\0name"  # A key of `where` for `providers.unit_name`. Only the scheduler writes it.


class Need(Value, frozen=True):
    """`count` units of a class. `otherwise` has what will do instead, the better first.

    `network` is for VFs, and is the same in all the alternatives.
    """

    resource_class: str = field(name="class")
    count: int = 1
    type: str | None = None
    traits: tuple[str, ...] = ()
    where: Where = {}
    not_types: tuple[str, ...] = ()
    otherwise: tuple["Need", ...] = field(default=(), name="else")
    network: Network | None = None

    @property
    def largest_count(self) -> int:
        """The most units that it takes, whichever alternative is met."""
        return max(choice.count for choice in (self, *self.otherwise))

    def with_network(self, network: Network) -> "Need":
        otherwise = tuple(replace(choice, network=network) for choice in self.otherwise)
        return replace(self, network=network, otherwise=otherwise)


class Rule(Value, frozen=True):
    """A condition on how units relate.

    Exactly one of `same`, `distinct`, `paired` and `aligned` is set, to an attribute's name. A `paired` rule
    may have a `ratio` between its two needs. A rule on hosts with `every` binds each run of so many replicas
    apart. `aligned` is a rule on hosts too: its need gets units with the same values in every replica.
    """

    same: str | None = None
    distinct: str | None = None
    paired: str | None = None
    needs: tuple[str, ...] | None = None
    strength: Strength = "required"
    ratio: tuple[int, int] | None = None
    every: int | None = None
    aligned: str | None = None

    @property
    def kind(self) -> str:
        return (
            "same" if self.same else "distinct" if self.distinct else "paired" if self.paired else "aligned"
        )

    @property
    def attribute(self) -> str:
        return self.same or self.distinct or self.paired or self.aligned or ""

    def __str__(self) -> str:
        needs = f" for {', '.join(self.needs)}" if self.needs else ""
        ratio = f" at {self.ratio[0]} to {self.ratio[1]}" if self.ratio else ""
        every = f" every {self.every}" if self.every else ""
        return f"{self.kind} {self.attribute}{needs}{ratio}{every}"


class HostSelector(Value, frozen=True):
    """Which hosts will do, and the rules across replicas.

    The replicas use the fewest domains at each level of `compact`. If that is None, the fleet's levels apply.
    """

    traits: tuple[str, ...] = ()
    where: Where = {}
    rules: tuple[Rule, ...] = ()
    compact: tuple[str, ...] | None = None


class Request(Value, frozen=True):
    """`replicas` copies of `needs`, each on one host. All are placed, or none.

    Agents have `ready_within` seconds to prepare them. If they cannot, `replace` allows another placement.
    A `profile` gives whatever is left out. With `queue`, it waits for room and is not refused. If it is
    `preemptible`, a higher `priority` may end it, after `notice` seconds. So does a `lease` that runs out.
    The last `spares` replicas of each segment, or of the claim if it has none, are held but get no rank.
    It ends at `until`: a time as in RFC 3339, or one like `+2h`, which counts from when the claim is made.
    With a `duration`, it ends so many seconds after its grant. It may draw on its project's `reservation`.
    `labels` only tell claims apart in their usage.
    """

    needs: dict[str, Need] = {}
    rules: tuple[Rule, ...] = ()
    replicas: int = 1
    attach: Attach = "vm"
    hosts: HostSelector = HostSelector()
    replace: bool = False
    ready_within: int = 300
    profile: str | None = None
    policy: Policy = "pack"
    queue: bool = False
    priority: int = 0
    preemptible: bool = False
    notice: int = 60
    lease: int | None = None
    spares: int = 0
    until: str | None = None
    labels: dict[str, str] = {}
    duration: int | None = None
    reservation: str | None = None


class Plan(Value, frozen=True):
    """Asks whether these requests would fit together, if the claims named in `without` were released."""

    requests: tuple[Request, ...]
    without: tuple[str, ...] = ()


def variants_of(request: Request) -> tuple[Request, ...]:
    """Return a request for one replica for each combination of its needs' alternatives, the best first.

    A variant has no alternatives itself, and keeps only the settings that bear on a placement.
    """
    combinations = [request.needs]
    if any(need.otherwise or need.network for need in request.needs.values()):
        choices_by_need = [tuple(map(_as_placed, (need, *need.otherwise))) for need in request.needs.values()]
        combinations = [dict(zip(request.needs, needs, strict=True)) for needs in product(*choices_by_need)]
    return tuple(
        Request(needs, request.rules, 1, request.attach, request.hosts, policy=request.policy)
        for needs in combinations
    )


def _as_placed(choice: Need) -> Need:
    """Return one choice of a need by itself. Its network settings confine it to VFs that will get them."""
    where = choice.where
    if choice.network:
        where = where | {settable_attribute(choice.resource_class): choice.network.link_layer}
    return replace(choice, where=where, otherwise=(), network=None)


def with_host_rules(request: Request, rules: Iterable[Rule]) -> Request:
    return replace(request, hosts=replace(request.hosts, rules=tuple(rules)))


def split_need(request: Request, name: str, parts: Sequence[Need]) -> Request:
    """Replace one need by several, to which its rules then apply.

    `unsplit_need_name` gives their common name back.
    """
    parts_by_name = {
        f"{name}~{len(request.needs) + number}" if number else name: part for number, part in enumerate(parts)
    }
    rules = tuple(
        replace(rule, needs=tuple({**dict.fromkeys(rule.needs), **parts_by_name}))
        if rule.needs and name in rule.needs
        else rule
        for rule in request.rules
    )
    return replace(request, needs=request.needs | parts_by_name, rules=rules)


def unsplit_need_name(name: str) -> str:
    """Return the name that a need had before `split_need` split it."""
    return name.partition("~")[0]


def accepted_values(wanted: str | tuple[str, ...]) -> tuple[str, ...]:
    """Return the values that one condition of a `where` accepts."""
    return (wanted,) if isinstance(wanted, str) else wanted


def has_traits(wanted: Collection[str], traits: Collection[str]) -> bool:
    """Return whether `traits` has each wanted trait, and none of those written with a `!`."""
    return all(trait[1:] not in traits if trait[0] == "!" else trait in traits for trait in wanted)


def has_attributes(where: Where, attributes: Mapping[str, str]) -> bool:
    return all(attributes.get(name) in accepted_values(wanted) for name, wanted in where.items())
