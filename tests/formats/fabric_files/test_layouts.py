from contextlib import suppress

import pytest

from slotwise import BadInput
from tests.support.fabric_files import as_ibnetdiscover, layout_of


@pytest.mark.parametrize(
    "text",
    [
        'SwitchName=l1 Nodes="n[1-2],m"\nSwitchName=l2 Nodes=k\nSwitchName=s Switches=l[1]\n',
        "BlockName=a Nodes=n[1-2]\nBlockName=b\nBlockName=c Nodes=m\nBlockSizes=2,4\n",
        as_ibnetdiscover([("s", "l"), ("l", "a HCA-1")]),
        'host,spine,leaf\na,"s",l\n',
    ],
    ids=["tree", "block", "ibnetdiscover", "csv"],
)
def test_a_file_that_is_spoilt_anywhere_is_read_or_refused(text):
    for position in range(len(text)):
        for odd in ("", '"', '""', "[", "\\", "\n", "#", " ", "\ud800", None):
            with suppress(BadInput):
                layout = layout_of(text[:position] + ("" if odd is None else odd + text[position + 1 :]))
                assert {len(domains) for domains in layout.domains_by_host.values()} == {len(layout.levels)}
