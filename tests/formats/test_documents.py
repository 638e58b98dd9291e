"""Files as people write and save them read as they were meant, or get a message that says what is wrong."""

import codecs
import json
from contextlib import suppress

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slotwise import BadInput, Host, Need, Request, Rule
from slotwise.agent.config import read_config
from slotwise.formats.fields import Field
from slotwise.formats.hosts import read_fleet, read_host
from slotwise.formats.requests import read_plan, read_request
from slotwise.formats.shorthand import needs_document, rule_document
from slotwise.formats.syntax import parse_file, parse_json

REQUEST = "needs:\n  gpu: {class: PGPU, count: 2, where: {product: Tésla}}\nrules:\n  - same: numa\n"
EXPECTED = Request({"gpu": Need("PGPU", 2, where={"product": "Tésla"})}, (Rule(same="numa"),))


def read(reader, data):
    return reader(Field(parse_file(data.encode() if isinstance(data, str) else data, "f.yaml"), "f.yaml"))


@pytest.mark.parametrize(
    "data",
    [
        REQUEST,
        codecs.BOM_UTF8 + REQUEST.encode(),
        REQUEST.replace("\n", "\r\n"),
        REQUEST.encode("utf-16"),
        REQUEST.encode("utf-16-le"),
        REQUEST.encode("utf-16-be"),
        codecs.BOM_UTF16_BE + REQUEST.encode("utf-16-be"),
        REQUEST.encode("utf-32"),
        REQUEST.encode("utf-32-le"),
        REQUEST.encode("utf-32-be"),
        REQUEST + "\x1a",
        f"---\n{REQUEST}\n---\n",
        REQUEST.replace("PGPU", "pgpu").replace("2", '"2"'),
        REQUEST.replace("  - same: numa", "  same: numa\n  strength: Required"),
        json.dumps(msgspec.to_builtins(EXPECTED), indent="\t"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(data):
    assert read(read_request, data) == EXPECTED


def test_yaml_never_turns_an_id_into_another_number():
    text = """
        name: 0010
        attributes: {a: 1.10, b: no, c: 1e3, d: 2030-01-01, e: 0o17, gone: ~}
        devices:
          - id: 00:00.0
            attributes: {vendor_id: 0x10DE, product_id: 0010, slot: 8086}
            offers: [{class: pgpu}]
    """
    host = read(read_host, text)
    assert (host.name, host.devices[0].id) == ("0010", "00:00.0")
    assert host.attributes == {"a": "1.10", "b": "no", "c": "1e3", "d": "2030-01-01", "e": "0o17"}
    assert host.devices[0].attributes == {"vendor_id": "10de", "product_id": "0010", "slot": "8086"}


def test_anchors_and_merges_work():
    first, second = read(
        read_fleet, "hosts:\n- &a {name: a, resources: {VCPU: 2}}\n- {<<: *a, name: b}"
    ).hosts
    assert (first, second) == (Host("a", resources={"VCPU": 2}), Host("b", resources={"VCPU": 2}))


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{level + 1}: &a{level + 1} [*a{level}, *a{level}, *a{level}]\n" for level in range(30)
)
OFFER_WITH_ONE_HANDLE_TWICE = (
    "{class: VGPU, count: 2, handles: {0: {address: af:00.2}, 1: {address: af:00.2}}}"
)
A_GPU = "needs: {g: {class: PGPU}}\n"


@pytest.mark.parametrize(
    ("reader", "text", "message"),
    [
        (
            read_request,
            "needs:\n  g:\n    class: PGPU\n    cuont: 2",
            r"f.yaml:4: needs.g.cuont: .*mean 'count'",
        ),
        (read_request, "needs: {g: {class: PGU}}", "needs.g.class: .*mean 'PGPU'"),
        (read_request, "needs: {g: {class: GPU}}", "mean 'PGPU' or 'VGPU'"),
        (
            read_host,
            f"name: a\ndevices: [{{id: x, offers: [{OFFER_WITH_ONE_HANDLE_TWICE}]}}]",
            "handle of two units",
        ),
        (read_request, "needs: {g: {class: PGPU, traits: [a100]}}", r"traits\[0\]: .*CUSTOM_A100"),
        (read_request, "needs: {g: {class: PGPU, count: 0}}", "count: must be a whole number from 1"),
        (read_request, "needs: {g: {class: PGPU, count: 1.5}}", "not '1.5'"),
        (read_request, '{"needs": {"g": {"class": "PGPU", "count": true}}}', "whole number"),
        (read_request, "needs:\n  g: {class: PGPU, traits: [!CUSTOM_X ]}", "f.yaml:2: .*in quotes"),
        (read_request, "needs:\n\tg: {class: PGPU}", "f.yaml:2: .*not tabs"),
        (read_request, f"{A_GPU}needs: {{}}", "f.yaml:2: the key 'needs' is also on line 1"),
        (read_request, '{"needs": {}, "needs": {}}', "appears twice"),
        (read_request, f"{A_GPU}---\n{A_GPU}", "f.yaml:3: a second document"),
        (read_request, f"{A_GPU}replicas: 10001", "from 1 to 10000"),
        (read_request, f"{A_GPU}rules: [{{same: numa, needs: [gp]}}]", "no need 'gp'"),
        (read_request, f"{A_GPU}rules: [{{same: numa, distinct: device}}]", "exactly one"),
        (read_request, f"{A_GPU}rules: [{{paired: numa}}]", "pairs two needs"),
        (read_request, f"{A_GPU}hosts: {{rules: [{{paired: rack}}]}}", "unknown key"),
        (
            read_request,
            json.dumps({"needs": {f"n{index}": {"class": "PGPU"} for index in range(65)}}),
            "limit is 64",
        ),
        (read_request, "", "needs: is missing"),
        (read_request, "needs: {g: {class: Tésla}}".encode("latin-1"), "Save it as UTF-8"),
        (read_request, codecs.BOM_UTF8 + b"needs:\n\xe9: {}", "f.yaml:2: .*Save it as UTF-8"),
        (read_request, "a: " + "[" * 40 + "]" * 40, "deeper than 32"),
        (read_request, "[" * 100_000, "deeper than 32"),
        (read_request, ALIAS_BOMB, "aliases expand"),
        (read_host, "name: a b", "not a valid name"),
        (read_host, '{"name": "a", "attributes": {"x": "\\ud800"}}', "broken character"),
        (
            read_host,
            "name: a\ndevices: [{id: x, offers: []}, {id: x, offers: []}]",
            r"\[1\]: repeats the device id",
        ),
        (
            read_host,
            "name: a\ndevices: [{id: 3b:00.0, offers: []}, {id: 0000:3B:00.0, offers: []}]",
            "repeats",
        ),
        (read_host, "name: a\ndevices: [{id: x, numa: 1, offers: []}]", "has no node 1"),
        (read_host, "name: a\ndevices: [{id: x}]", "offers: is missing"),
        (read_host, "name: a\ndevices: [{id: x, offers: [{class: VGPU, size: 2}]}]", "needs `starts`"),
        (
            read_host,
            "name: a\ndevices: [{id: x, offers: [{class: VGPU, count: 2, occupied: [2]}]}]",
            "not a slot",
        ),
        (read_host, "name: a\nresources: {VCPU: 1}\nnuma: [{id: 0, resources: {vcpu: 1}}]", "VCPU is both"),
        (read_fleet, "hosts: [{name: a}, {name: a}]", "repeats the host name 'a'"),
        (
            read_config,
            "devices:\n  - match: {vendor: 10de}",
            r"f.yaml:2: devices\[0\].match.vendor: .*'vendor_id'",
        ),
        (read_config, "devices: [{offer: whole}]", "selects by nothing"),
        (read_config, "exclude: [{address: 3b}]", "no address or pattern"),
        (read_config, "reserve: {cpuset: 3-1}", "no list of CPUs"),
    ],
    ids=lambda value: str(value)[:40] if isinstance(value, str) else "",
)
def test_bad_input_names_its_place_and_cause(reader, text, message):
    with pytest.raises(BadInput, match=message):
        read(reader, text)


def test_a_request_without_a_host_selector_is_sent_with_an_empty_one():
    assert msgspec.to_builtins(read(read_request, A_GPU)) == {"needs": {"g": {"class": "PGPU"}}, "hosts": {}}


def test_alternatives_read_in_order_however_they_nest():
    text = """
        needs:
          g:
            - {class: PGPU, else: [{class: VGPU, else: {class: FPGA}}, {class: VCPU}]}
            - {class: DISK_GB}
    """
    alternatives = tuple(map(Need, ("VGPU", "FPGA", "VCPU", "DISK_GB")))
    assert read(read_request, text).needs == {"g": Need("PGPU", otherwise=alternatives)}


def test_an_endless_chain_of_alternatives_is_refused():
    need = {"class": "PGPU"}
    for _ in range(5000):
        need = {"class": "PGPU", "else": need}
    with pytest.raises(BadInput, match="over 16 combinations"):
        read_request(Field({"needs": {"g": need}}, "f"))


def test_the_requests_of_a_plan_read_as_they_do_alone():
    documents = [{"needs": {"g": {"class": "PGPU", "count": count}}} for count in (1, 1, 2, 2, 1)]
    plan = read_plan(Field({"requests": documents}, "f"))
    assert plan.requests == tuple(read_request(Field(document, "f")) for document in documents)
    assert plan.requests[0] is plan.requests[1]


def test_the_devices_of_a_host_read_as_they_do_alone():
    def read_devices(*documents):
        return read_host(Field({"name": "h", "devices": documents}, "f")).devices

    documents = [
        {"id": f"gpu{index}", "offers": [{"class": "VGPU", "count": count}]}
        for index, count in enumerate((1, 1, 2, 2, 1))
    ]
    devices = read_devices(*documents)
    assert devices == tuple(read_devices(document)[0] for document in documents)
    assert devices[0].offers is devices[1].offers


def test_shorthand_reads_as_the_long_form():
    needs = needs_document(["VGPU:1g.5gb=2,!CUSTOM_OLD,numa=0,numa=1", "vgpu"])
    request = read_request(
        Field({"needs": needs, "rules": [rule_document("same", "device:VGPU@preferred")]}, "")
    )
    assert request == Request(
        {"vgpu": Need("VGPU", 2, "1g.5gb", ("!CUSTOM_OLD",), {"numa": ("0", "1")}), "vgpu-2": Need("VGPU")},
        (Rule(same="device", needs=("vgpu",), strength="preferred"),),
    )


WORDS = [*Host.__struct_fields__, *Request.__struct_fields__, *Rule.__struct_fields__]
WORDS += ["id", "offers", "class", "PGPU", "count", "starts", "where", "requests", "match", "0", "1", "-1"]
TEXT = st.sampled_from(WORDS) | st.text(max_size=4)
DOCUMENTS = st.recursive(
    TEXT | st.none() | st.booleans() | st.integers() | st.floats(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=12,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(DOCUMENTS.map(lambda document: json.dumps(document).encode()) | st.binary(max_size=30))
def test_any_input_gives_a_value_or_a_message(data):
    for reader in (read_request, read_plan, read_host, read_fleet, read_config):
        for parse in (parse_file, parse_json):
            with suppress(BadInput):
                assert reader(Field(parse(data, "f"), "f")) is not None


def test_equal_requests_in_a_plan_keep_the_order_of_their_needs():
    gpu, nic = {"class": "PGPU"}, {"class": "SRIOV_NET_VF"}
    requests = [{"needs": {"gpu": gpu, "nic": nic}}, {"needs": {"nic": nic, "gpu": gpu}}]
    plan = read_plan(Field({"requests": requests}, "the plan"))
    assert [list(request.needs) for request in plan.requests] == [["gpu", "nic"], ["nic", "gpu"]]
