import pytest

from slotwise import BadInput
from tests.support.fabric_files import layout_of


@pytest.mark.parametrize(
    "text",
    [
        "host,spine,leaf\na,s1,007\nb,s1,\n",
        ",spine,,leaf,host\r,s1,,007,a\r,s1,,,b\r",
        "\ufeffsep=;\r\nHost Name;Spine;Leaf;\r\n\r\n a ; s1 ;007;\r\n;;;\r\nb;s1;;\r\n",
        '# Hall 2\nnode\tspine\tleaf\n"a"\ts1\t007\nnode\tspine\tleaf\nb\ts1\t\nb\ts1\t',
    ],
)
def test_a_table_as_spreadsheets_save_it(text):
    layout = layout_of(text)
    assert (layout.levels, layout.notes) == (("spine", "leaf"), ())
    assert layout.domains_by_host == {"a": ("s1", "007"), "b": ("s1", None)}


def test_levels_in_the_wrong_order_are_noted():
    assert "put its column first" in layout_of("host,leaf,spine\na,l1,s1\nb,l2,s1").notes[0]
    assert not layout_of("host,spine,leaf\na,s1,l1\nb,s1,l2\nc,s2,l1\nd,s3,l1").notes


def test_a_gap_above_a_domain_is_noted():
    assert "narrower level: a." in layout_of("host,spine,leaf\na,,l1").notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Begin CSV with"),
        ("a,s1,l1\nb,s1,l1", "Begin CSV with"),
        ("host,leaf", "names no host"),
        ("host,leaf,leaf\na,1,2", "comes twice"),
        ("host,,leaf\na,1,2", "under no heading"),
        ("host,leaf\na,1\na,2", "f:3: an earlier row puts 'a' elsewhere"),
        ("host,leaf\na,1,2", "under no heading"),
        ("host,spine,leaf\na,1", "too few cells"),
        ("host,leaf\n,1", "f:2: names no host"),
        ("host,leaf\na,\0", "NUL"),
        ("host,1,2,3,4,5,6,7,8,9", "limit is 8"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(text, message):
    with pytest.raises(BadInput, match=message):
        layout_of(text)
