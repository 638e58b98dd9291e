"""Which devices Kubernetes owns, and which of its claims the DRA driver admits and remembers."""

import json
import shutil

import msgspec
import pytest
from msgspec.structs import replace

from slotwise import BadInput, InUse, Refused
from slotwise.agent.config import AgentConfig, read_config
from slotwise.agent.kubernetes_ownership import find_unmatched_selectors, with_configured_allocators
from slotwise.agent.plan import build_outcome
from slotwise.formats.fields import Field
from slotwise.kubernetes.api_types import DraClaim
from slotwise.kubernetes.dra import checkpoint
from slotwise.kubernetes.dra.admission import admit_claim
from slotwise.kubernetes.dra.checkpoint import Checkpoint
from slotwise.kubernetes.dra.checkpoint_file import DriverFiles
from slotwise.kubernetes.dra.units import list_units
from slotwise.model.orders import Order, Orders, Unit
from slotwise.model.records.allocations import Footprint
from tests.support.memory import GPU, VF, as_host, device, host
from tests.support.paths import CHECKOUT, STORED_FORMATS


def configured(kubernetes, *devices):
    config = read_config(Field({"kubernetes": kubernetes}, "config"))
    return with_configured_allocators(as_host(host("h1", *devices, managed=True)), config.kubernetes)


@pytest.mark.parametrize(
    ("kubernetes", "whole", "devices"),
    [
        ("true", True, "abc"),
        ("no", False, ""),
        ([{"host": "h*"}], True, "abc"),
        ([{"host": "other"}, {"class": "SRIOV_*"}], False, "c"),
        ({"host": "h1", "id": "a"}, False, "ab"),
    ],
)
def test_the_config_gives_up_whole_iommu_groups(kubernetes, whole, devices):
    found = configured(
        kubernetes, device("a", GPU, iommu_group=1), device("b", GPU, iommu_group=1), device("c", VF)
    )
    assert found.allocator == ("kubernetes" if whole else "slotwise")
    assert "".join(member.id for member in found.devices if member.allocator == "kubernetes") == devices


PAIR = configured("true", device("a", GPU, iommu_group=1), device("b", GPU, iommu_group=1))
OWNED = Checkpoint(frozenset("ab"))


def claim(uid, *devices, result=(), **parameters):
    names = [part.name for member in PAIR.devices if member.id in devices for part in list_units(member)]
    results = [
        {"request": "it/first", "driver": "slotwise.local", "pool": "n", "device": unit_name, **dict(result)}
        for unit_name in names
    ]
    config = [{"requests": ["it"], "opaque": {"driver": "slotwise.local", "parameters": parameters}}]
    status = {"allocation": {"devices": {"results": results, "config": config}}}
    return msgspec.convert(
        {"metadata": {"namespace": "ns", "name": uid, "uid": uid}, "status": status}, DraClaim
    )


def test_a_vm_is_refused_the_gpus_that_need_their_nvswitches():
    def admit(mode, *devices, attach="vm"):
        board = configured("true", *(device(name, GPU, fabric_mode=mode) for name in "ab"))
        return len(admit_claim(OWNED, board, "n", claim("one", *devices, attach=attach), "1").holds)

    with pytest.raises(Refused, match="needs its NVSwitches"):
        admit("passthrough", "a", "b")
    assert admit("passthrough", "a") == 1
    assert admit("passthrough", "a", "b", attach="container") == admit("shared", "a", "b") == 2


def test_a_device_waits_for_the_ledger_and_its_last_claim():
    order = Order("clean", Unit("g", "a", 0, "PGPU"), Footprint("whole:PGPU:", (0,)))
    busy = Orders("1", orders=(order,))
    assert checkpoint.with_ownership(Checkpoint(), PAIR, Orders(), is_agreed=False).owned == set()
    assert checkpoint.with_ownership(Checkpoint(), PAIR, busy, is_agreed=True).owned == set()
    assert checkpoint.with_ownership(Checkpoint(), PAIR, Orders("2"), is_agreed=True) == OWNED
    assert checkpoint.with_ownership(OWNED, PAIR, Orders(), is_agreed=False) == OWNED
    held = admit_claim(OWNED, PAIR, "n", claim("one", "b"), "grant")
    assert [merged.unit.grant for merged in checkpoint.merge_orders(held, PAIR, busy).orders] == ["grant"]


def test_a_cordoned_device_takes_no_claim_that_was_on_its_way():
    with pytest.raises(Refused, match="a is cordoned"):
        admit_claim(replace(OWNED, cordoned=frozenset("a")), PAIR, "n", claim("one", "a"), "1")


def test_a_vm_takes_its_iommu_group():
    assert len(admit_claim(OWNED, PAIR, "n", claim("both", "a", "b", attach="vm"), "1").holds) == 2
    container = admit_claim(OWNED, PAIR, "n", claim("one", "a"), "1")
    assert len(admit_claim(container, PAIR, "n", claim("two", "b"), "2").holds) == 2
    with pytest.raises(InUse):
        admit_claim(container, PAIR, "n", claim("two", "b", attach="vm"), "2")


@pytest.mark.parametrize(
    ("machine", "asked", "cause"),
    [
        (replace(PAIR, managed=False), claim("one", "a"), "manage: true"),
        (PAIR, claim("one", "a", result={"adminAccess": True}), "adminAccess"),
        (PAIR, claim("one", "a", result={"pool": "another"}), "does not offer"),
        (PAIR, claim("one", "a", atach="vm"), "Did you mean 'attach'"),
    ],
)
def test_a_refused_claim_is_told_why(machine, asked, cause):
    with pytest.raises((Refused, BadInput), match=cause):
        admit_claim(OWNED, machine, "n", asked, "1")


def test_the_first_format_opens_and_a_later_one_is_refused(tmp_path):
    shutil.copy(STORED_FORMATS / "kubernetes-1.json", tmp_path / "kubernetes.json")
    assert DriverFiles(tmp_path).read_checkpoint() == admit_claim(OWNED, PAIR, "n", claim("one", "a"), "1")
    (tmp_path / "kubernetes.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(BadInput, match="newer Slotwise"):
        DriverFiles(tmp_path).read_checkpoint()


def test_the_chart_knows_each_key_of_the_config():
    schema = json.loads((CHECKOUT / "deploy/chart/values.schema.json").read_text())
    keys = schema["properties"]["driver"]["properties"]["config"]["propertyNames"]["enum"]
    assert set(keys) == set(AgentConfig.__struct_fields__[1:])


def test_a_match_that_is_meant_for_this_host_and_finds_nothing_is_named():
    matches = [{"id": "A"}, {"id": "a"}, {"host": "other", "id": "A"}, {"host": "h1"}]
    config = read_config(Field({"kubernetes": matches}, "config"))
    assert [selector.label for selector in find_unmatched_selectors(PAIR, config.kubernetes)] == [
        "kubernetes[0]"
    ]


@pytest.mark.parametrize(
    ("parameters", "suffixes"),
    [({}, [""]), ({"cdi": ["net"]}, [".net"]), ({"cdi": ["only", "net", "only"]}, [".net", ".only"])],
)
def test_a_claim_chooses_the_variants_of_its_cdi_device(parameters, suffixes):
    (hold,) = admit_claim(OWNED, PAIR, "n", claim("one", "a", **parameters), "grant").holds
    assert hold.cdi_devices == [f"slotwise.local/claim=one-it{suffix}" for suffix in suffixes]


def test_an_unknown_variant_is_refused_with_the_known_ones():
    with pytest.raises(BadInput, match=r"net.*only"):
        admit_claim(OWNED, PAIR, "n", claim("one", "a", cdi=["all"]), "grant")


@pytest.mark.parametrize(("result", "state"), [("refused", "cleaning"), ("failed", "quarantined")])
def test_a_unit_that_was_only_refused_as_for_want_of_the_toolkit_is_not_quarantined(result, state):
    held = admit_claim(OWNED, PAIR, "n", claim("one", "a"), "grant")
    outcome = build_outcome(held.holds[0].order, result, "why")
    released = checkpoint.with_claim_released(checkpoint.with_outcomes(held, {outcome.key: outcome}), "one")
    assert [hold.state for hold in released.holds] == [state]
