"""MIG, NVLink and NVML's failures, on a stand-in for NVIDIA's library."""

import threading

import pytest

from slotwise import InUse, NoFit
from slotwise.hardware.nvidia import nvml
from slotwise.model.errors import DeviceFault, NotYet
from tests.support.bench import Bench, Killed
from tests.support.memory import ask, picked, vgpu
from tests.support.nvidia import A30, A100, GPU, Driver, profiles
from tests.support.nvml import is_legal
from tests.support.sysfs import Sysfs


@pytest.fixture
def driver(tmp_path, monkeypatch):
    return Driver(Sysfs(tmp_path / "box"), monkeypatch)


def started(driver, rule="offer: mig", **card):
    driver.add(**{"profiles": A100, "mig": "on"} | card)
    driver.sysfs.pci("0000:60:00.0", "10ee:5005", "1200", group=9)
    return Bench(
        driver, f"manage: true\ndevices: [{{match: {{kind: gpu}}, {rule}}}, {{match: {{kind: fpga}}}}]"
    )


def room(bench, *names):
    return [bench.capacity(vgpu(name), "container") for name in names]


def stranger(driver, profile, start):
    with driver.state() as state:
        state["gpus"][0]["instances"].append({"id": 13, "profile": profile, "start": start, "compute": 1})


def test_an_instance_is_made_where_it_was_claimed_and_destroyed_on_release(driver):
    bench = started(driver)
    assert room(bench, *(profile["name"] for profile in A100)) == [profile["most"] for profile in A100]
    assert bench.capacity({"class": "VGPU"}, "vm") == 0
    (large,) = bench.claim("large", vgpu("3g.20gb"), "container")
    bench.claim("small", vgpu("1g.5gb", 2), "container")
    made = [
        (instance["profile"], instance["start"], instance["compute"]) for instance in driver.gpu["instances"]
    ]
    assert made == [(9, bench.units[0].slot, 3), *((19, unit.slot, 1) for unit in bench.units[1:])]
    assert large["variables"] == {"CUDA_VISIBLE_DEVICES": "MIG-1-1", "NVIDIA_VISIBLE_DEVICES": "MIG-1-1"}
    assert large["device_nodes"] == [
        *("/dev/nvidia0", "/dev/nvidiactl", "/dev/nvidia-uvm"),
        *("/dev/nvidia-caps/nvidia-cap12", "/dev/nvidia-caps/nvidia-cap13"),
    ]
    calls = driver.calls
    bench.step("prepare", "small")
    bench.seen.kinds["pci"].set_up(driver)
    assert driver.calls == calls
    bench.release("small")
    assert [instance["profile"] for instance in driver.gpu["instances"]] == [9]
    bench.release("large")
    assert (room(bench, "7g.40gb"), driver.notes) == ([1], {})


@pytest.mark.parametrize("card", [A100, A30], ids=["A100", "A30"])
def test_the_driver_takes_every_layout_that_the_offers_allow(driver, card):
    offers = started(driver, profiles=card).offers
    layouts = [([], set())]
    for profile in card:
        for start in offers[profile["name"]].starts:
            cells = set(range(start, start + offers[profile["name"]].size))
            layouts += [
                ([*layout, (profile, start)], taken | cells) for layout, taken in layouts if not taken & cells
            ]
    assert all(is_legal(layout) for layout, _ in layouts)
    assert {profile["name"] for layout, _ in layouts for profile, _ in layout} == {
        profile["name"] for profile in card
    }


def test_a_profile_has_no_more_starts_than_the_driver_has_instances(driver):
    bench = started(driver, profiles=profiles((19, "1g.5gb", 1, list(range(8)), 7)))
    stranger(driver, 19, 7)
    bench.look()
    assert room(bench, "1g.5gb") == [6]


def test_a_profile_with_all_media_engines_has_the_card_to_itself(driver):
    bench = started(driver, profiles=A30 + profiles((65, "1g.6gb+me.all", 1, [0, 1, 2, 3], 1)))
    bench.claim("a", vgpu("1g.6gb+me.all"), "container")
    assert room(bench, "1g.6gb") == [0]


@pytest.mark.parametrize("types", ["'*'", "1g.5gb"])
def test_a_strangers_instance_is_occupied_even_if_its_profile_is_not_selected(driver, types):
    bench = started(driver, f"types: [{types}]")
    stranger(driver, 20, 1)
    bench.look()
    assert bench.offers["1g.5gb+me"].occupied == (1,)
    assert room(bench, "1g.5gb", "1g.5gb+me", "4g.20gb") == [6, 0, 0]


def test_a_position_that_a_stranger_takes_first_is_refused(driver):
    bench = started(driver)
    bench.grant("a", vgpu("4g.20gb"), "container")
    stranger(driver, 19, 2)
    with pytest.raises(InUse, match="no room"):
        bench.step("prepare", "a")
    bench.step("release", "a")
    assert len(driver.gpu["instances"]) == 1


def test_an_instance_in_use_is_not_destroyed(driver):
    bench = started(driver)
    descriptor = driver.open_in_a_process(
        bench.claim("a", vgpu("2g.10gb"), "container")[0]["device_nodes"][-1]
    )
    with pytest.raises(NotYet, match="open in process 77"):
        bench.release("a")
    descriptor.unlink()
    with driver.state() as state:
        state["gpus"][0]["instances"][0]["running"] = True
    with pytest.raises(NotYet, match="still uses"):
        bench.release("a")
    assert driver.gpu["instances"][0]["compute"] == 2


def test_a_half_made_instance_is_finished(driver):
    bench = started(driver)
    bench.grant("a", vgpu("2g.10gb"), "container")
    driver.lives = 1
    with pytest.raises(Killed):
        bench.step("prepare", "a")
    with driver.state() as state:
        del state["gpus"][0]["instances"][0]["compute"]
    bench.look()
    assert not bench.offers["2g.10gb"].handles[bench.units[0].slot].prepared
    assert (bench.prepare("a")[0]["prepared"], len(driver.gpu["instances"])) == (True, 1)


def test_mig_mode_and_instances_return_after_a_reboot(driver):
    bench = started(driver, "offer: [whole, mig]")
    assert bench.capacity({"class": "PGPU"}) == 0
    bench.claim("a", vgpu("3g.20gb"), "container")
    before = driver.gpu["instances"]
    driver.reboot()
    bench.look()
    with pytest.raises(NotYet, match="MIG mode"):
        bench.step("prepare", "a")
    bench.set_up()
    assert (bench.prepare("a")[0]["prepared"], driver.gpu["instances"]) == (True, before)


@pytest.mark.parametrize(
    ("rule", "mode"), [("offer: mig", "on"), ("offer: [whole, mig]", "off"), ("types: '1g*'", "off")]
)
def test_mig_mode_is_turned_on_only_for_a_card_that_offers_nothing_else(driver, rule, mode):
    started(driver, rule, mig="off").set_up()
    assert (driver.gpu["mig"], driver.vfs()) == (mode, [])


def test_a_pending_mode_is_asked_for_once_and_explained(driver):
    bench = started(driver, mig="off", needs_reset=True)
    bench.set_up()
    bench.set_up()
    assert driver.calls.count("enable-mig") == 1
    assert bench.seen.warnings == [
        f"{GPU} offers no MIG instance: MIG mode waits for a reset: run `nvidia-smi -i {GPU} -r`"
    ]


def test_a_mode_that_is_pending_on_a_gpu_in_use_is_asked_for_again_and_needs_no_reset(driver):
    bench = started(driver, mig="off", busy=True)
    with pytest.raises(DeviceFault, match="while the GPU is in use"):
        bench.set_up()
    bench.look()
    (warning,) = bench.seen.warnings
    assert driver.gpu["mig"] == "pending" and "to be idle" in warning and "reset" not in warning
    driver.update(GPU, busy=False)
    bench.set_up()
    assert (driver.gpu["mig"], bench.seen.warnings) == ("on", [])


def test_gpus_are_chosen_within_an_nvlink_island(driver):
    a, b, c, d, e = (f"0000:{bus}:00.0" for bus in (10, 20, 30, 40, 50))
    for address, peers in {a: [d], b: [], c: [d], d: [a, c]}.items():
        driver.add(address, peers=peers)
    driver.add(e, lost=True)
    bench = Bench(driver, "devices: [{match: {kind: gpu}}]")
    assert [attributes.get("nvlink_island") for attributes in bench.known.values()] == [a, b, a, a, None]
    with pytest.raises(NoFit):
        bench.ledger.claim(ask({"same": "nvlink_island"}, g={"class": "PGPU", "count": 4}))
    claim = bench.ledger.claim(ask({"same": "nvlink_island"}, g={"class": "PGPU", "count": 3}))
    assert {device for _, device in picked(claim)} == {a, c, d}
    assert bench.offers[None].handles[0].variables["CUDA_VISIBLE_DEVICES"] == "GPU-1"


def test_a_hung_nvml_keeps_what_is_held_and_stops_nothing_else(driver):
    bench = started(driver)
    held = bench.claim("a", vgpu("1g.5gb"), "container")
    with driver.state() as state:
        state["hangs"] = 600
    nvml.library._seconds = 0.5
    bench.look()
    calls = driver.calls
    assert (room(bench, "1g.5gb"), bench.capacity({"class": "FPGA"})) == ([0], 1)
    assert "no answer" in bench.seen.warnings[0]
    assert (bench.prepare("a"), driver.calls) == (held, calls)
    with pytest.raises(NotYet, match="no answer"):
        bench.release("a")


def test_a_missing_extra_is_named(driver):
    driver.without_extra()
    bench = started(driver)
    assert [device.id for device in bench.seen.host.devices] == ["0000:60:00.0"]
    assert ["slotwise[nvidia]" in warning for warning in bench.seen.warnings] == [True]


@pytest.mark.parametrize(
    ("product", "bound_to", "free"),
    [
        *((product, "nvidia", 0) for product in ("20b0", "2330", "2901", "2bb5", "3182")),
        *((product, "nvidia", 1) for product in ("1eb8", "2236", "27b8", "2b85")),
        ("20b0", "vfio-pci", 1),
    ],
)
def test_without_nvml_a_card_that_may_be_in_mig_mode_is_not_given_whole(driver, product, bound_to, free):
    driver.without_extra()
    bench = started(driver, "traits: []", ids=f"10de:{product}")
    driver.unbind(GPU)
    driver.bind(GPU, bound_to)
    bench.look()
    assert bench.capacity({"class": "PGPU"}) == free
    assert free or "slotwise[nvidia]" in bench.offers[None].barred


def test_a_copied_tree_shows_mig_mode_by_its_instances(driver, tmp_path):
    nvml.library.root = tmp_path
    bench = started(driver, "offer: whole", ids="10de:20b0")
    assert bench.offers[None].barred is None
    driver.touch("proc/driver/nvidia/capabilities/gpu0/mig/gi1/access")
    bench.look()
    assert bench.offers[None].barred.startswith("MIG mode is on")


def test_nvml_is_not_asked_about_another_tree_or_about_gpus_that_no_rule_matches(driver, tmp_path):
    driver.add(profiles=A100, mig="on")
    Bench(driver, "devices: [{match: {kind: nic}}]")
    nvml.library.root = tmp_path
    assert "--root" in Bench(driver, "devices: [{match: {kind: gpu}, offer: mig}]").seen.warnings[0]
    assert driver.calls == []


def test_no_look_opens_a_gpu_while_one_is_being_changed(driver, monkeypatch):
    monkeypatch.setattr(nvml, "_TURN_SECONDS", 0)
    bench = started(driver)
    with nvml.library.exclusive_access():
        (looking := threading.Thread(target=bench.look)).start()
        looking.join()
    assert (driver.calls, room(bench, "7g.40gb")) == (["read"], [1])
