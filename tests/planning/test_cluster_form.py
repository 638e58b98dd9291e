"""What the form asks for, and that an edit loses nothing of a claim's request."""

import pytest
from msgspec.structs import replace

from slotwise import BadInput
from slotwise.planning.cluster_form import pool_of, read_cluster_form, request_of
from tests.support.memory import GPU, VF, Memory, as_request, ask, gpus, host

LINES = {"ware0": '["PGPU",null,null]', "count0": "2", "ware1": '["SRIOV_NET_VF",null,null]', "count1": "8"}
PLAIN = ask(pgpu=GPU | {"count": 2}, sriov_net_vf=VF | {"count": 8}) | {"replicas": 8}
SEGMENTS = {"same": "rack", "every": 4}
PREFERRED = {"strength": "preferred"}


def typed(**values):
    fields = {f"p0.{key}": value for key, value in ({"machines": "8"} | LINES | values).items()}
    return read_cluster_form(fields, "default").pools[0]


@pytest.fixture(scope="module")
def claim():
    memory = Memory(host("h", *gpus(2)))
    memory.claim(ask(pgpu=GPU), "job")
    return memory.fleet.claims["default", "job"]


@pytest.mark.parametrize(
    ("values", "meaning"),
    [
        ({}, {}),
        ({"compact": "none"}, {"hosts": {"compact": []}}),
        ({"compact": "pod,leaf"}, {"hosts": {"compact": ["pod", "leaf"]}}),
        ({"spares": "1"}, {"spares": 1}),
        ({"segment_size": "4", "segment_attribute": "rack"}, {"hosts": {"rules": [SEGMENTS]}}),
        (
            {"segment_size": "4", "segment_attribute": "rack", "apart": "on", "aligned1": "rail"},
            {
                "hosts": {
                    "rules": [SEGMENTS, {"distinct": "host"}, {"aligned": "rail", "needs": "sriov_net_vf"}]
                }
            },
        ),
        (
            {"numa": "on", "prefer.numa": "on", "apart": "on", "paired1": "rail", "prefer.paired1": "on"},
            {
                "rules": [{"same": "numa"} | PREFERRED, {"paired": "rail", "ratio": [1, 4]} | PREFERRED],
                "hosts": {"rules": [{"distinct": "host"}]},
            },
        ),
        (
            {"segment_size": "4", "segment_attribute": "rack", "prefer.segments": "on"},
            {"hosts": {"rules": [SEGMENTS | PREFERRED]}},
        ),
        (
            {"aligned1": "rail", "prefer.aligned1": "on"},
            {"hosts": {"rules": [{"aligned": "rail", "needs": "sriov_net_vf"} | PREFERRED]}},
        ),
        ({"paired1": "pcie_switch"}, {"rules": [{"paired": "pcie_switch", "ratio": [1, 4]}]}),
    ],
)
def test_what_is_typed_is_asked_for_and_comes_back_in_an_edit(claim, values, meaning):
    request = as_request(PLAIN | meaning)
    assert request_of(typed(**values)) == request
    assert vars(pool_of(claim, request)) == vars(typed(**values)) | {"was": claim.uuid}


@pytest.mark.parametrize(
    "more",
    [
        {"hosts": {"rules": [SEGMENTS | {"strength": "if_known"}]}},
        {"rules": [{"same": "pcie_switch", "strength": "preferred"}]},
        {"hosts": {"rules": [SEGMENTS, {"same": "tray", "every": 2}]}},
        {"hosts": {"rules": [{"distinct": "rack", "every": 2}]}},
        {"hosts": {"rules": [{"same": "rack"}]}},
        {"hosts": {"compact": ["none"]}},
        {"hosts": {"compact": ["a,a"]}},
        {"rules": [{"paired": "numa", "needs": ["sriov_net_vf", "pgpu"], "ratio": [4, 1]}]},
    ],
)
def test_a_request_that_the_form_cannot_say_is_only_resized(claim, more):
    pool = pool_of(claim, request := as_request(PLAIN | more))
    pool.machines = "16"
    assert pool.fixed and request_of(pool) == replace(request, replicas=16)


@pytest.mark.parametrize(
    ("values", "why"),
    [
        ({"segment_size": "3", "segment_attribute": "rack"}, "machines: 8 does not divide .* Ask for 6 or 9"),
        ({"segment_size": "4"}, "name what the hosts of a segment share"),
        ({"segment_attribute": "rack"}, "machines in a segment: is missing"),
        ({"spares": "8"}, "leaves none to work. Ask for more machines"),
        ({"cpus": "many"}, "^Pool, CPUs: must be"),
        ({"paired1": "rail", "count1": "999999"}, "^Pool, (Pairing of device 2|Device): must be"),
        ({"aligned0": "a\0"}, "^Pool, Alignment of device 1: holds a NUL"),
        ({"spares": "some"}, "spares: must be a whole number"),
    ],
)
def test_a_mistake_is_named(values, why):
    with pytest.raises(BadInput, match=why):
        request_of(typed(**values))
