"""The choice of domains, against every set of leaves of trees that are too large for the whole oracle."""

import itertools
import random

from slotwise.scheduler.compaction.cheapest_domains import DomainBound, DomainChooser, with_wider_domains
from slotwise.solver.budget import Budget
from slotwise.state.index.domain_trees import FabricDomain


def random_tree(rng, path=()):
    if len(path) == 3:
        return DomainBound(FabricDomain(path, (), 0, 0), rng.randint(0, 9))
    children = [random_tree(rng, (*path, str(number))) for number in range(rng.choice([1, 2, 2, 3]))]
    return DomainBound(FabricDomain(path, (), 0, 0), sum(child.replicas for child in children), 1, children)


def added_span(leaves, paid):
    added = with_wider_domains(leaf.domain.path for leaf in leaves) - paid
    return [sum(len(path) == depth for path in added) for depth in (1, 2, 3)]


def room(leaves):
    return sum(leaf.replicas for leaf in leaves)


def parents(leaves):
    return {leaf.domain.path[:-1] for leaf in leaves}


def test_no_set_of_leaves_is_cheaper_and_none_under_the_same_spines_is_tighter():
    compared = 0
    for seed in range(150):
        rng = random.Random(seed)
        leaves = list((tree := random_tree(rng)).leaves())
        if len(leaves) > 10:
            continue
        paid = with_wider_domains(leaf.domain.path for leaf in rng.sample(leaves, seed % 3 // 2))
        wanted = rng.randint(1, tree.replicas + 1)
        sets = (chosen for size in range(len(leaves)) for chosen in itertools.combinations(leaves, size + 1))
        enough = [chosen for chosen in sets if room(chosen) >= wanted]
        choice = DomainChooser(wanted, 3, paid, (), Budget.unlimited()).cheapest(tree)
        assert (choice is not None) == bool(enough)
        if choice:
            chosen, least = choice.leaves(), min(added_span(other, paid) for other in enough)
            assert room(chosen) >= wanted and added_span(chosen, paid) == least
            equals = [other for other in enough if added_span(other, paid) == least]
            rivals = [other for other in equals if len(chosen) == 1 or parents(other) == parents(chosen)]
            assert paid or room(chosen) == min(map(room, rivals))
            compared += 1
    assert compared > 50
