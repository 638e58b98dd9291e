"""The worked examples with which the hard modules open give the results that they show."""

import doctest

import pytest

from slotwise.solver import core_packing, packing, search
from slotwise.state.index import host_index


@pytest.mark.parametrize("module", [core_packing, packing, search, host_index])
def test_the_example_in_the_docstring_runs_as_shown(module):
    results = doctest.testmod(module)
    assert results.attempted and not results.failed
