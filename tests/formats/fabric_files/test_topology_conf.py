import pytest

from slotwise import BadInput
from slotwise.formats.fabric_files.hostlists import expand_hostlist
from tests.support.fabric_files import layout_of

BLOCKS = "".join(f"BlockName=b{number} Nodes=n{number}-[1-2]\n" for number in range(1, 6))


@pytest.mark.parametrize(
    ("hostlist", "names"),
    [
        ("a,b c", "a b c"),
        ("n[9-11]", "n9 n10 n11"),
        ("n[08-10,7]", "n08 n09 n10 n7"),
        ("r[1-2]n[3,5].ib,x", "r1n3.ib r1n5.ib r2n3.ib r2n5.ib x"),
    ],
)
def test_hostlists(hostlist, names):
    assert expand_hostlist(hostlist, "f", 10) == names.split()


def test_a_leaf_straight_under_the_root_is_a_spine_by_itself():
    layout = layout_of("""
        SwitchName=root Switches=s1,l3
        SwitchName=s1 Switches=l[1-2]
        SwitchName=l1 Nodes=a
        SwitchName=l2 Nodes=b
        SwitchName=l3 Nodes=c,d
        SwitchName=empty
    """)
    assert layout.levels == ("spine", "leaf")
    assert layout.domains_by_host == {
        "a": ("s1", "l1"),
        "b": ("s1", "l2"),
        "c": ("l3", "l3"),
        "d": ("l3", "l3"),
    }


def test_spines_that_reach_every_leaf_give_no_level():
    leaves = "SwitchName=l1 Nodes=a\nSwitchName=l2 Nodes=b\n"
    layout = layout_of(f"{leaves}SwitchName=s1 Switches=l[1-2]\nSwitchName=s2 Switches=l[1-2]")
    assert (layout.levels, layout.domains_by_host) == (("leaf",), {"a": ("l1",), "b": ("l2",)})


def test_block_sizes_join_neighbouring_blocks():
    assert layout_of(BLOCKS).levels == ("block",)
    layout = layout_of(f"{BLOCKS}BlockSizes=2,4,8,16")
    assert layout.levels == ("block8", "block4", "block")
    assert [layout.domains_by_host[f"n{number}-2"] for number in (2, 4, 5)] == [
        ("b1", "b1", "b2"),
        ("b1", "b3", "b4"),
        ("b5", "b5", "b5"),
    ]


def test_any_line_ending_will_do():
    for ending in ("\r", "\r\n"):
        assert layout_of(f"# Hall 2\n{BLOCKS}".replace("\n", ending)) == layout_of(BLOCKS)


def test_levels_can_be_renamed():
    assert layout_of(BLOCKS, "nvlink_domain").levels == ("nvlink_domain",)
    with pytest.raises(BadInput, match="its levels are block"):
        layout_of(BLOCKS, "pod", "rack")
    with pytest.raises(BadInput, match="always the host's name"):
        layout_of(BLOCKS, "host")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nSwitchName=a \\\n Node=n1", "f:2: 'Node' is not read here. Did you mean 'Nodes'"),
        ("SwitchName=a Nodes=n1, n2", "'n2' is no KEY=VALUE"),
        ("SwitchName=a Nodes=n1 Nodes=n2", "Nodes twice"),
        ("SwitchName=a Nodes=n[1-", "bracket without its pair"),
        ("SwitchName=a Nodes=n[3-1]", "no rising range"),
        ("SwitchName=a Nodes=n[1-999999999999]", "over 2,000,000 names"),
        ("SwitchName=a Nodes=n[1-2000][1-2000]", "over 2,000,000 names"),
        (f"SwitchName=a Nodes={'n' * 255}[1-2]", "over 255 characters"),
        ("SwitchName=a Nodes=n1 Switches=b", "both Nodes and Switches"),
        ("SwitchName=a Nodes=n1\nSwitchName=a Nodes=n2", "f:2: SwitchName 'a' is also at f:1"),
        ("SwitchName=a Switches=b", "no line has SwitchName 'b'"),
        ("SwitchName=a Switches=b\nSwitchName=b Switches=a", "is below itself"),
        ("SwitchName=a", "names no host"),
        ("SwitchName=a Nodes=n1\nBlockName=b Nodes=n2", "both switches and blocks"),
        ("BlockName=a Nodes=n1\nBlockName=b Nodes=n1", "also in block 'a'"),
        (f"{BLOCKS}BlockSizes=2,6", "power of two"),
        ("Include more.conf", "Include is not followed"),
        ("RingName=r Nodes=n1", "'RingName' is not read here"),
        ("".join(f"SwitchName=s{n} Nodes=n,a{n},b{n}\n" for n in range(65)), "no fat tree"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_is_refused_with_its_cause(text, message):
    with pytest.raises(BadInput, match=message):
        layout_of(text)
