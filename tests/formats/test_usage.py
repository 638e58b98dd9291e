import csv
from datetime import UTC, datetime, timedelta, timezone

import pytest

from slotwise import BadInput, Usage, UsageRow
from slotwise.formats.fields import Field
from slotwise.formats.usage import read_usage_query, usage_csv

NOW = datetime(2030, 3, 15, 12, tzinfo=UTC)
ZONE = timezone(timedelta(hours=2))


def query(**parameters):
    return read_usage_query(lambda name: Field(parameters.get(name), name), NOW, ZONE, None)


def test_it_begins_with_the_month_and_ends_by_now():
    assert query()[:2] == query(to="+1d")[:2] == (datetime(2030, 3, 1, tzinfo=ZONE), NOW)
    assert query(to="2030-03-01")[:2] == (
        datetime(2030, 2, 1, tzinfo=ZONE),
        datetime(2030, 3, 1, tzinfo=ZONE),
    )


@pytest.mark.parametrize(
    ("given", "read"),
    [
        (None, "project,class"),
        ("Project, model", "project,class,model"),
        (["claim", "label:Team,claim"], "project,claim,label:Team,class"),
        ("type,class", "type,class"),
    ],
)
def test_the_class_is_always_a_dimension(given, read):
    assert ",".join(query(by=given).by) == read


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"by": "modle"}, "Did you mean 'model'"),
        ({"by": "label:"}, "is empty"),
        ({"by": 'label:a"b'}, "not a valid key"),
        ({"from": "+1h"}, "not before now"),
        ({"from": "-1h", "to": "-2h"}, "not before the end"),
        ({"to": "0001-01-02"}, "too long ago"),
        ({"every": "1m"}, "over 1,000 intervals"),
    ],
)
def test_a_bad_query_is_refused_with_its_fix(parameters, message):
    with pytest.raises(BadInput, match=message):
        query(**parameters)


def cell_of(text):
    row = UsageRow(NOW, NOW, "PGPU", 5400, 1.5, labels={"x": text})
    _, cells = csv.reader(usage_csv(Usage(NOW, NOW, ("label:x",), (row,)), str).splitlines(keepends=True))
    assert cells[3:] == ["1.500000", "5400.000"]
    return cells[2]


@pytest.mark.parametrize(
    "text",
    ["=1+1", "+a", "-a", "@SUM(A1)", "\t=a", "#N/A", "'a", "007", "12e3", "1/2", "TRUE", "March-1", "5 pm"],
)
def test_what_a_spreadsheet_would_convert_is_marked_as_text(text):
    assert cell_of(text) == f"'{text}"


@pytest.mark.parametrize("text", ["H100", "T4", "1g.10gb", "4Q", "may", 'a,"b"\nc', "é", "1" * 1000 + "x"])
def test_other_text_is_left_alone(text):
    assert cell_of(text) == text
