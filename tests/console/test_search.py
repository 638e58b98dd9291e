from itertools import pairwise

import pytest

from slotwise.console.search import Search, exactly, natural_order, searchable

TEXT = searchable([("project", "biolab"), ("rack", "r10"), ("product", "NVIDIA A40"), ("serial", None)])


@pytest.mark.parametrize(
    "typed",
    [
        *(
            "",
            "lab",
            "LAB r1",
            "rack=r10",
            "Rack=R10",
            "rack=",
            '"biolab"',
            'product="nvidia a40"',
            '"',
            '""',
        ),
        "\N{LEFT DOUBLE QUOTATION MARK}biolab\N{RIGHT DOUBLE QUOTATION MARK}",
        exactly(product="NVIDIA A40", rack="r10"),
    ],
)
def test_what_is_found(typed):
    assert Search(typed).matches(TEXT)


@pytest.mark.parametrize(
    "typed", ["rack=r1", '"lab"', "project=lab", "project=r10", "ack=r10", "rack", "serial=", "lab r2"]
)
def test_what_is_not_found(typed):
    assert not Search(typed).matches(TEXT)


@pytest.mark.parametrize(
    "names",
    [
        ["alpha-10", "node", "node-02", "node-2", "node-10", "node-10a", "z"],
        ["0000:09:00.0", "0000:17:00.0", "0000:1a:00.0 #2", "0000:1a:00.0 #10", "0000:3b:00.0"],
        ["10000000-0000-0000-0000-000000000000", "2a000000-0000-0000-0000-000000000000"],
    ],
)
def test_names_sort_as_people_count(names):
    assert all(natural_order(one) < natural_order(other) for one, other in pairwise(names))
