"""Each of our parsers returns, or raises our own error, whatever it is given.

Random input is refused at its first key. So these start from good input, and spoil each part of it in turn.
"""

import json
import re
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st
from starlette.datastructures import QueryParams

from slotwise import BadInput
from slotwise.agent.config import read_config
from slotwise.agent.hwloc_hosts import read_hwloc_host
from slotwise.agent.journal import Journal
from slotwise.agent.survey import survey_machine
from slotwise.formats import claim_changes, hosts, maintenance, quotas, requests, shorthand, times, tokens
from slotwise.formats.fields import Field
from slotwise.formats.placement_snapshots import read_snapshot
from slotwise.formats.syntax import parse_file, parse_json
from slotwise.formats.traces import read_trace
from slotwise.model.placement import PlacementError
from slotwise.openstack.placement.api import schemas
from slotwise.openstack.placement.api.candidate_queries import read_query
from slotwise.openstack.placement.api.microversions import Since, requested_version
from tests.support.sysfs import Sysfs

UUID, OTHER_UUID = "11111111-2222-3333-4444-555555555555", "66666666-7777-8888-9999-000000000000"
ODD_WORDS = ["", " ", "-1", "0", "1.5", "1e999", "nan", "9" * 30, "9" * 5000, "\N{SUPERSCRIPT TWO}", "\0"]
ODD_WORDS += ["\ud800", "\n", "'", "[", "*", "!", "-", ",", ":", "0001-01-01T00:00+23:59", UUID]
TEXT = st.sampled_from(ODD_WORDS) | st.text(max_size=6)
VALUES = st.recursive(
    TEXT | st.none() | st.booleans() | st.integers() | st.floats(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)


def seeded(strategy, examples, always=()):
    """Run a test with each of `always` as its `odd` argument, and with so many seeded examples."""

    def decorate(test):
        for value in always:
            test = example(odd=value)(test)
        return settings(derandomize=True, database=None, deadline=None, max_examples=examples)(
            given(odd=strategy)(test)
        )

    return decorate


any_value = seeded(VALUES, 12, [*ODD_WORDS, None, True, -1, 2**70, [], [None], [[]], {}])
any_text = seeded(TEXT, 12, ODD_WORDS)


def spoil_document(good, odd):
    """Yield copies of a document, each with `odd` for one of its values or keys."""
    yield odd
    if isinstance(good, list):
        for index, item in enumerate(good):
            for bad_item in spoil_document(item, odd):
                yield [*good[:index], bad_item, *good[index + 1 :]]
    elif isinstance(good, dict):
        for key, value in good.items():
            for bad_value in spoil_document(value, odd):
                yield good | {key: bad_value}
            if isinstance(odd, str):
                yield {odd if name == key else name: content for name, content in good.items()}


def spoil_text(good, odd, step=1):
    """Yield copies of a text, each with `odd` for one of its characters, or for all that follows one."""
    for index in range(0, len(good), step):
        yield good[:index] + odd + good[index + 1 :]
        yield good[:index] + odd


def encode_with_surrogates(text):
    return text.encode(errors="surrogatepass")


def is_accepted(parse, *arguments):
    """Return whether a parser accepts its input. Any error but ours fails the test."""
    try:
        parse(*arguments)
    except (BadInput, PlacementError) as error:
        assert error.detail.encode(), "it must be fit to send and print"
        return False
    return True


HOST = f"""
name: h
traits: [CUSTOM_A]
attributes: {{vendor_id: 10de}}
resources: {{DISK_GB: 1}}
root: slotwise
machine: m
managed: true
numa: [{{id: 0, resources: {{VCPU: 1}}}}]
devices:
  - id: "3b:00.0"
    numa: 0
    fault: hot
    offers:
      - class: PGPU
        handles:
          "0": {{address: "3b:00.0", companions: ["3b:00.1"], iommu_group: 1, device_nodes: [/dev/a]}}
      - {{class: VGPU, type: t, size: 2, starts: [0, 2], mode: m, occupied: [0], occupants: {{"0": {UUID}}}}}
      - class: VGPU
        count: 1
        handles: {{"0": {{kind: mdev, uuid: {UUID}, variables: {{A_VISIBLE_DEVICES: "0"}}}}}}
"""
REQUEST = """
replicas: 2
attach: vm
replace: true
ready_within: 5m
needs: {a: {class: PGPU, count: 2, traits: ["!CUSTOM_A"], where: {k: [v, w]}}, b: {class: VGPU, type: t}}
rules: [{same: numa}, {paired: switch, needs: [a, b], strength: preferred}]
hosts: {traits: [CUSTOM_A], where: {zone: a}, rules: [{distinct: host}]}
"""
CONFIG = """
name: h
manage: true
reserve: {cpus: 1, cpuset: 0-1, memory_mb: 1}
devices:
  - {match: {kind: gpu, vendor_id: 10de, pci_class: "03"}, offer: [whole, mdevs], types: [t], erase: true}
  - {match: {address: "30:*"}, vfs: 2, class: FPGA, prepare: "true 'a b'", clean: ["true"], timeout: 1}
exclude: [{driver: d}]
usb: [{match: {serial: s}, reset: false}]
declared: [{id: d, class: FPGA, device_nodes: [/dev/a], count: 2, numa: 0}]
kinds: {tuner: {k: v}}
cdi_folder: cdi
"""
SNAPSHOT = f"""
classes: [CUSTOM_A]
traits: [CUSTOM_B]
providers:
  - uuid: {UUID}
    name: h
    parent: null
    generation: 1
    inventories: {{VCPU: {{total: 2, reserved: 1, allocation_ratio: 1.5}}}}
    traits: [CUSTOM_B]
    aggregates: [{OTHER_UUID}]
consumers:
  - {{uuid: {OTHER_UUID}, project: p, user: u, type: T, generation: 1, amounts: {{{UUID}: {{VCPU: 1}}}}}}
"""
JOURNAL = """
format: 1
boot: b
notes: {k: v}
entries:
  - kind: declared
    attributes: {k: v}
    order:
      goal: prepare
      unit: {grant: g, device: d, slot: 0, class: FPGA}
      footprint: {mode: m, slots: [0]}
"""
DOCUMENTS = {
    hosts.read_host: HOST,
    hosts.read_fleet: "{hosts: [{name: a}, {name: b}], levels: [rack]}",
    hosts.read_label_change: "{attributes: {k: v}, add_traits: [CUSTOM_A], remove_traits: [CUSTOM_B]}",
    requests.read_request: REQUEST,
    requests.read_plan: "{requests: [{needs: {a: {class: PGPU}}}], without: [c]}",
    maintenance.read_adoption: "{name: n, devices: [d], slots: [0], attach: vm}",
    maintenance.read_cordon: "{device: d, reason: r}",
    maintenance.read_restoration: "{device: d, skip_cleaning: true}",
    maintenance.read_progress: "outcomes: [{grant: g, device: d, slot: 0, goal: clean, result: done}]",
    quotas.read_quota: "{limits: {PGPU: 1, 'VGPU:t': 2}, priority: 1}",
    claim_changes.read_batch: (
        "{claims: {c: {needs: {a: [{class: PGPU, else: {class: VGPU}}]}}}, release: [d]}"
    ),
    claim_changes.read_resize: "{replicas: 2, remove: [0]}",
    claim_changes.read_move: "{replica_ids: [0], to: [h], avoid: {d: [1]}}",
    tokens.read_new_token: f"{{role: member, project: p, digest: {'a' * 64}, expires_in: 1d}}",
    tokens.read_enrolment: f"digest: {'a' * 64}",
    read_config: CONFIG,
}


def check_document(read, text, odd):
    good = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    assert is_accepted(read, json.dumps(good).encode())
    for document in spoil_document(good, odd):
        is_accepted(read, json.dumps(document).encode())


@pytest.mark.parametrize("reader", DOCUMENTS, ids=lambda reader: reader.__name__)
@any_value
def test_documents(reader, odd):
    check_document(lambda data: reader(Field(parse_json(data, "f"), "f")), DOCUMENTS[reader], odd)


@any_value
def test_snapshots(odd):
    check_document(read_snapshot, SNAPSHOT, odd)


@pytest.fixture(scope="module")
def read_journal(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agent")

    def read(data):
        (folder / "journal.json").write_bytes(data)
        Journal(folder, "b", read_only=True)

    return read


@seeded(VALUES, 10, ["\ud800", None, [], {}, 2**70])
def test_the_journal(read_journal, odd):
    check_document(read_journal, JOURNAL, odd)


@seeded(st.binary(max_size=2), 2, [b"\xff", b"[" * 5000])
def test_a_damaged_journal(read_journal, odd):
    for data in spoil_text(json.dumps(yaml.safe_load(JOURNAL)).encode(), odd):
        is_accepted(read_journal, data)


@seeded(
    st.binary(max_size=4),
    20,
    [*map(encode_with_surrogates, ODD_WORDS), b"\xff\xfe", b"&a ", b"? ", b"[" * 5000, b"%"],
)
def test_yaml_and_json(odd):
    for good in (
        b'a: &x {k: [1, "\\u00e9"]}\nb: {<<: *x}\nc: !!str |\n  t\n',
        b'{"a": [1.5, "\\u00e9", null]}',
    ):
        assert is_accepted(parse_file, good, "f")
        for data in spoil_text(good, odd):
            is_accepted(parse_file, data, "f")
            is_accepted(parse_json, data, "f")


def read_shorthand_request(need="PGPU", rule="numa", where="k=v"):
    document = {
        "needs": shorthand.needs_document([need, "FPGA"]),
        "rules": [shorthand.rule_document("same", rule)],
        "hosts": {"where": shorthand.where_document([where])},
    }
    return requests.read_request(Field(document, "the command"))


WORDS = {
    "VGPU:1g=2,!CUSTOM_A,k=v": lambda word: read_shorthand_request(need=word),
    "numa:pgpu,fpga@preferred": lambda word: read_shorthand_request(rule=word),
    "rack=r1": lambda word: read_shorthand_request(where=word),
    "90s": lambda word: times.read_duration(Field(word, "f")),
    "2030-01-31T14:00:00.5+01:00": lambda word: times.read_time(Field(word, "f"), datetime.now(UTC), UTC),
    "+2h": lambda word: times.read_time(Field(word, "f"), datetime.now(UTC), None),
    "placement 1.39": lambda word: requested_version(
        {"openstack-api-version": encode_with_surrogates(word).decode("latin-1")}
    ),
}


@pytest.mark.parametrize("good", WORDS)
@any_text
def test_words(good, odd):
    assert is_accepted(WORDS[good], good)
    for word in spoil_text(good, odd, step=2):
        is_accepted(WORDS[good], word)


QUERY = {
    "resources": "VCPU:1,DISK_GB:2",
    "required": "in:CUSTOM_A,CUSTOM_B",
    "member_of": f"!in:{UUID},{OTHER_UUID}",
    "in_tree": UUID,
    "resources_a": "PGPU:1",
    "required_b": "CUSTOM_A,!CUSTOM_B",
    "same_subtree": "_a,_b",
    "group_policy": "isolate",
    "root_required": "!CUSTOM_A",
    "limit": "1",
}


@any_text
def test_placement_queries(odd):
    def read(parameters, version):
        query = QueryParams(urlencode(parameters, errors="surrogatepass"))
        schemas.check(dict(query), schemas.candidate_query, version, "Invalid query")
        read_query(query, version)

    assert is_accepted(read, QUERY, max(Since))
    for key, value in QUERY.items():
        for bad_value in (odd, *spoil_text(value, odd, step=len(value) // 3 + 1)):
            is_accepted(read, QUERY | {key: bad_value}, max(Since))
            is_accepted(read, {"resources": "VCPU:1", key: bad_value}, Since.NUMBERED_GROUPS)


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    tree = Sysfs(tmp_path_factory.mktemp("machine"), nodes=1)
    tree.write("devices/system/node/node0/hugepages/hugepages-2048kB", nr_hugepages=1)
    card = tree.pci("0000:12:00.0", "10de:1eb8", "0300", driver="nvidia", group=7)
    tree.mdev_type(card, "nvidia-1", 1, name="GRID", description="framebuffer=1024M, max_instance=2")
    tree.mdev(card, "nvidia-1", UUID)
    nic = tree.pci("0000:30:00.0", "8086:1592", "0200", driver="ice", sriov_totalvfs=2, sriov_numvfs=1)
    tree.link(tree.root / "sys/class/net/ens1", tree.write(nic / "net/ens1", flags="0x1002", address="0:1"))
    tree.vfs(nic, 1, "8086:1889", "0200", group=40, enable=0)
    return tree.root


@seeded(st.binary(max_size=6), 5, [b"", b"-7", b"\xff", b"9" * 5000, b"0-99999999999"])
def test_sysfs(machine, odd):
    config = read_config(Field({"devices": {"match": {"vendor_id": "*"}}}, "c"))
    assert len(survey_machine(machine, config).host.devices) == 2
    for path in [entry for entry in machine.rglob("*") if entry.is_file()]:
        good = path.read_bytes()
        try:
            for data in {odd, odd.join(re.split(rb"\b\d+\b", good))}:
                path.write_bytes(data)
                is_accepted(survey_machine, machine, config)
        finally:
            path.write_bytes(good)


@seeded(st.binary(max_size=3), 10, [b'"', b"\0", b",,", b"\n", b" else ", b"-1", b"<a>", b"9" * 5000])
def test_traces_and_topologies(odd):
    trace = b"at,duration,needs,same\n0,1h,PGPU=2 else VGPU:t,numa\n"
    topology = (
        b'<topology><object cpuset="0x3"><object type="NUMANode" os_index="0" cpuset="0x3" local_memory="9"/>'
        b'<object type="Bridge" bridge_pci="0000:[10-10]">'
        b'<object pci_busid="0000:10:00.0" pci_type="0302 [10de:20b0]"/></object></object></topology>'
    )

    def read_topology(data):
        read_hwloc_host(data.decode(errors="replace"), "h", "f")

    for good, read in ((trace, lambda data: read_trace(data, "f.csv")), (topology, read_topology)):
        assert is_accepted(read, good)
        for data in spoil_text(good, odd):
            is_accepted(read, data)
