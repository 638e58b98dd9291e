"""The tree of domains, against a count made from the hosts' own documents."""

import random
from collections import Counter

import pytest

from slotwise import NotFound
from slotwise.views.fabrics import domain_status, find_domain, walk_domains
from tests.support.memory import GPU, Memory, ask, gpus, host

LEVELS = ("pod", "spine", "leaf")


def random_fleet(seed):
    """A fleet, and for each host its path and what was done to it."""
    rng, memory, facts = random.Random(seed), Memory(), []
    for name in (f"h{number}" for number in range(40)):
        attributes = {level: f"x{rng.choice([2, 10])}" for level in LEVELS if rng.random() < 0.9}
        total, held, fate = (
            rng.choice([2, 4]),
            rng.choice([0, 0, 1, 2]),
            rng.choice(["cordon", "lose", *"---"]),
        )
        memory.report(host(name, *gpus(total), gpus(8)[-1], attributes=attributes))
        if held:
            first = GPU | {"count": held, "where": {"device": ["gpu0", "gpu1"]}}
            memory.claim(ask(g=first) | {"hosts": {"where": {"host": name}}})
        if fate == "cordon":
            memory.cordon(name)
        if fate == "lose":
            memory.report(host(name, *gpus(total), attributes=attributes))
        total += fate != "lose"
        path = [attributes.get(level) for level in LEVELS]
        path = path[: path.index(None) + 1] if None in path else path
        counts = {"hosts": 1, "idle": not held and fate == "-", "attention": fate == "lose", "total": total}
        facts.append((tuple(path), counts | {"held": held, "free": 0 if fate == "cordon" else total - held}))
    return memory.fleet, facts


@pytest.mark.parametrize("seed", range(3))
def test_every_domain_has_the_counts_of_its_hosts(seed):
    fleet, facts = random_fleet(seed)
    expected = {}
    for path, counts in facts:
        for depth in range(len(path) + 1):
            expected.setdefault(path[:depth], Counter()).update(counts)
    shown = {}
    for domain in walk_domains(find_domain(fleet, LEVELS), len(LEVELS)):
        status = domain_status(fleet, domain)
        (units,) = status.classes
        assert status.level == (None, *LEVELS)[len(status.path)]
        shown[status.path] = Counter(
            hosts=status.hosts,
            idle=status.idle_hosts,
            attention=status.hosts_needing_attention,
            total=units.total,
            held=units.held,
            free=units.free,
        )
    assert shown == expected
    assert list(shown) == sorted(
        expected, key=lambda path: [["x2", "x10", None].index(name) for name in path]
    )


def test_a_walk_goes_on_behind_any_path():
    fleet, _ = random_fleet(0)
    root = find_domain(fleet, LEVELS)
    paths = [domain.path for domain in walk_domains(root, 3)]
    for number, path in enumerate(paths, 1):
        assert [domain.path for domain in walk_domains(root, 3, path)] == paths[number:]
    assert next(walk_domains(root, 3, ("x3", "gone"))).path == ("x10",)
    assert [domain.path for domain in walk_domains(root, 1)] == [path for path in paths if len(path) < 2]


@pytest.mark.parametrize(
    ("path", "why"),
    [
        (("s", "x"), "no leaf 'x' in spine 's'"),
        (("s", "l", "x"), "too long"),
        ((None,), "No host in the fleet"),
    ],
)
def test_a_path_that_leads_nowhere_says_where_it_ends(path, why):
    fleet = Memory(host("h", attributes={"spine": "s", "leaf": "l"})).fleet
    with pytest.raises(NotFound, match=why):
        find_domain(fleet, ("spine", "leaf"), path)
