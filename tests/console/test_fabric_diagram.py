"""However wide a fabric is, its drawing stays small, and leaves nothing out between its pages."""

from collections import Counter

import pytest

from slotwise.console import fabric_diagram
from slotwise.console.request_context import ROWS
from slotwise.views.fabrics import find_domain
from tests.support.memory import Memory


@pytest.fixture(scope="module")
def fleet():
    """Sixty spines have four leaves of one host each, and 130 hosts have no spine."""
    attributes = [{"spine": f"s{n // 4}", "leaf": f"l{n % 4}"} for n in range(240)] + [{}] * 130
    return Memory(*({"name": f"h{n}", "attributes": own} for n, own in enumerate(attributes))).fleet


def lay_out(fleet, path=(), start=0, **replicas):
    domain = find_domain(fleet, ("spine", "leaf"), path)
    return fabric_diagram.lay_out_domain(fleet, domain, Counter(replicas), start)


def test_a_level_is_drawn_whole_or_not_at_all(fleet):
    first, second = lay_out(fleet).boxes, lay_out(fleet, start=ROWS).boxes
    assert [box.status.path for box in first + second] == [(f"s{n}",) for n in range(60)] + [(None,)]
    assert not any(box.boxes or box.squares for box in first)
    assert [[len(leaf.squares) for leaf in spine.boxes] for spine in second[:-1]] == [[1] * 4] * 10
    assert (second[-1].status.hosts, second[-1].squares) == (130, [])


def test_squares_are_left_out_where_there_are_too_many(fleet, monkeypatch):
    monkeypatch.setattr(fabric_diagram, "_MAX_SQUARES", 39)
    assert not any(leaf.squares for spine in lay_out(fleet, start=ROWS).boxes for leaf in spine.boxes)


def test_a_claims_part_is_on_the_first_page(fleet):
    assert {box.status.path: box.replicas for box in lay_out(fleet, h239=2).boxes}[("s59",)] == 2
    pages = [lay_out(fleet, (None,), start, h369=1).squares for start in range(0, 130, ROWS)]
    assert pages[0][-1].name == "h369"
    assert sorted(square.name for page in pages for square in page) == [f"h{n}" for n in range(240, 370)]
