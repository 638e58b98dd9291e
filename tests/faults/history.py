"""What was seen during a run. All times are from one monotonic clock."""

from typing import Literal, NamedTuple

from msgspec import Struct

Answer = Literal["created", "ok", "absent", "refused", "unknown"]


class Unit(NamedTuple):
    host: str
    device: str
    type: str | None
    slot: int


class Held(NamedTuple):
    """A claim, as an answer showed it."""

    name: str
    uuid: str
    units: tuple[Unit, ...]


class Call(Struct, frozen=True):
    """One request. If its answer is `unknown`, it may take effect at any later time, or never.

    `name` is a claim's or a host's. A claim `wants` a number of units. A release names its claim's `uuid`.
    Each report of a host has a `stamp` of its own, which a look at that host then shows.
    """

    kind: Literal["claim", "release", "get", "list", "report", "look"]
    name: str
    start: float
    end: float
    answer: Answer
    claims: tuple[Held, ...] = ()
    wants: int = 0
    uuid: str | None = None
    stamp: str | None = None


class Step(NamedTuple):
    """A grant or a release, as the ledger's events tell it after the run."""

    kind: Literal["granted", "released"]
    claim: Held


class Use(NamedTuple):
    """An agent prepares and cleans a device. Its tenant starts and stops."""

    what: Literal["prepare", "start", "stop", "clean"]
    host: str
    device: str


class History(Struct, frozen=True):
    """`steps` and each host's `uses` are in order. `sizes` are the cells of each type that has several."""

    calls: list[Call]
    steps: list[Step]
    uses: list[Use] = []
    sizes: dict[str, int] = {}
