"""Fabrics as they really are: with dead links, stray cables, and more on them than GPU hosts."""

import random

import pytest

from slotwise import BadInput
from tests.support.fabric_files import as_ibnetdiscover, groups_of, layout_of, rail_cables

CABLES = rail_cables(pods=2, units=2, hosts=6, rails=4)
DOMAINS = {
    f"gpu-{pod}-{unit}-{number}": (f"spine-{pod}-0-0", f"leaf-{pod}-{unit}-0")
    for pod in range(2)
    for unit in range(2)
    for number in range(6)
}


def switch(name):
    return f"MF0;{name}:MQM9700/U1"


def read(cables):
    return layout_of(as_ibnetdiscover(cables))


def test_the_rails_of_a_unit_are_one_leaf_domain_in_any_order():
    layout = read(CABLES)
    assert (layout.levels, layout.domains_by_host) == (("spine", "leaf"), DOMAINS)
    assert "The 16 leaf switches form 4 domains" in layout.notes[0]
    assert read(CABLES[::-1]) == layout


@pytest.mark.parametrize("seed", range(10))
def test_a_few_dead_links_change_no_group(seed):
    cables = random.Random(seed).sample(CABLES, len(CABLES) - 4)
    for depth in (1, 2):
        assert groups_of(read(cables).domains_by_host, depth) == groups_of(DOMAINS, depth)


def test_a_stray_cable_merges_nothing_and_is_named():
    cables = [cable for cable in CABLES if cable[1] != "gpu-0-0-0 mlx5_3"]
    layout = read([*cables, (switch("leaf-1-1-3"), "gpu-0-0-0 mlx5_3")])
    assert layout.domains_by_host == DOMAINS
    assert "where most of their links go: gpu-0-0-0." in layout.notes[1]


def test_what_else_hangs_on_the_fabric_moves_no_host():
    layout = read(
        [
            *CABLES,
            *(
                (name, f"Mellanox Technologies Aggregation Node|{name}")
                for name in {near for near, _ in CABLES}
            ),
            (switch("spine-0-1-0"), "ufm HCA-1"),
            ("core-1", "ufm2 HCA-1"),
            (switch("leaf-0-0-0"), "storage mlx5_0"),
            (switch("leaf-1-0-0"), "storage mlx5_1"),
            (switch("leaf-0-0-1"), "MT4129 ConnectX7   Mellanox Technologies"),
            (switch("leaf-0-0-1"), "localhost mlx5_0"),
            *((switch("spine-0-0-0"), f"empty leaf {number}") for number in range(3)),
            *((f"empty leaf {number}", switch("spine-0-0-1")) for number in range(3)),
        ]
    )
    assert layout.domains_by_host.keys() - DOMAINS.keys() == {"ufm", "ufm2", "storage"}
    assert {host: layout.domains_by_host[host] for host in DOMAINS} == DOMAINS
    assert "left out: 2." in layout.notes[-1]


def test_switches_of_one_description_go_by_their_guids():
    one, two = "Quantum Mellanox Technologies|1", "Quantum Mellanox Technologies|2"
    layout = read([(one, two), (one, "a HCA-1"), (one, "b HCA-1"), (two, "c HCA-1")])
    assert layout.domains_by_host == {"a": (f"S-{0:016}",), "b": (f"S-{0:016}",), "c": (f"S-{1:016}",)}


def test_output_that_was_cut_short_is_refused():
    text = as_ibnetdiscover(CABLES)
    with pytest.raises(BadInput, match="has no record"):
        layout_of(text[: text.rindex("Switch")])
    with pytest.raises(BadInput, match="is damaged"):
        layout_of(text[: text.index("mlx5_0")])


def test_a_fabric_without_names_says_how_to_get_them():
    with pytest.raises(BadInput, match="rdma-ndd"):
        read([("leaf", "MT4123 ConnectX6 Mellanox Technologies")])
