"""NVIDIA vGPUs, on a stand-in for the driver."""

import pytest
from msgspec.structs import replace

from slotwise import BadInput, InUse
from slotwise.model.errors import NotYet
from tests.support.bench import Bench, Killed
from tests.support.memory import vgpu
from tests.support.nvidia import GPU, L4, LAYOUTS, Driver
from tests.support.sysfs import Sysfs

STRANGER = "11111111-2222-3333-4444-555555555555"
every_layout = pytest.mark.parametrize("layout", LAYOUTS)


@pytest.fixture
def driver(tmp_path, monkeypatch):
    return Driver(Sysfs(tmp_path / "box"), monkeypatch)


def started(driver, layout, rule="offer: vgpus", types=L4, more="", **card):
    driver.add(types=types, layout=layout, **card)
    bench = Bench(driver, f"manage: true\ndevices: [{{match: {{kind: gpu}}, {rule}}}]\n{more}")
    bench.set_up()
    return bench


def catalogue(bench):
    return {name: (offer.size, list(offer.slots)) for name, offer in bench.offers.items()}


def room(bench):
    return [bench.capacity(vgpu(vgpu_type["name"])) for vgpu_type in L4]


@every_layout
def test_a_card_is_filled_and_emptied_under_one_catalogue(driver, layout):
    bench = started(driver, layout)
    assert driver.changes == [f"sriov-manage -e {GPU}"] * (layout != "gpu")
    assert room(bench) == [4, 4, 2, 3]
    before = catalogue(bench)
    first = bench.claim("a", vgpu("L4-6Q"))
    assert room(bench) == [3, 0 if layout == "gpu" else 3, 0, 0]
    handles = first + bench.claim("b", vgpu("L4-6Q" if layout == "gpu" else "L4-6A", 3))
    assert all(handle["prepared"] and handle["keep_driver"] == (layout == "typed_vfs") for handle in handles)
    assert {entry["uuid"] or entry["address"] for entry in handles} == {
        entry.name for _, entry in driver.vgpus()
    }
    assert len({handle["device_nodes"][1] for handle in handles}) == 4

    driver.restart_agent()
    bench.look()
    assert (catalogue(bench), room(bench)) == (before, [0, 0, 0, 0])
    done = list(driver.changes), driver.calls
    bench.seen.kinds["pci"].set_up(driver)
    bench.step("prepare", "b")
    assert (driver.changes, driver.calls) == done

    bench.release("b")
    assert [folder.name for _, folder in driver.vgpus()] == [first[0]["uuid"] or first[0]["address"]]
    bench.release("a")
    assert (room(bench), driver.vgpus(), driver.notes) == ([4, 4, 2, 3], [], {})


@every_layout
@pytest.mark.parametrize("mixed", [False, True])
def test_a_vm_finds_its_vgpu_again_after_a_reboot(driver, layout, mixed):
    bench = started(driver, layout, f"offer: vgpus, mixed_sizes: {mixed}")
    bench.claim("gone", vgpu("L4-6Q"))
    (before,) = bench.claim("a", vgpu("L4-6Q"))
    bench.release("gone")
    driver.reboot()
    bench.look()
    assert not bench.offers["L4-6Q"].barred
    if mixed or layout != "gpu":
        with pytest.raises(NotYet, match=r"VFs are not enabled|not in mixed-size mode"):
            bench.step("prepare", "a")
    bench.set_up()
    (after,) = bench.prepare("a")
    same = ("prepared", "uuid", "address", "parent")
    assert [after[key] for key in same] == [before[key] for key in same]
    assert (after["prepared"], driver.gpu["mixed"]) == (True, mixed)


@every_layout
def test_mixed_sizes_are_placed(driver, layout):
    bench = started(driver, layout, "mixed_sizes: true")
    assert catalogue(bench) == {
        vgpu_type["name"]: (vgpu_type["size"], vgpu_type["starts"]) for vgpu_type in L4
    }
    bench.claim("large", vgpu("L4-12Q"))
    bench.claim("small", vgpu("L4-6A", 2))
    told = {(type_id, (folder / "nvidia/vgpu_params").read_text()) for type_id, folder in driver.vgpus()}
    ids = {vgpu_type["name"]: vgpu_type["id"] for vgpu_type in L4}
    assert told == {(ids[unit.type], f"vgpu-placement-id={unit.slot}") for unit in bench.units}
    assert room(bench) == [0, 0, 0, 0]
    bench.release("small")
    assert room(bench) == [2, 2, 1, 1]
    bench.release("large")
    assert not any(file.read_text().strip() for vf in driver.vfs() for file in vf.glob("nvidia/vgpu_params"))


def test_a_mode_that_the_driver_declines_is_reported(driver):
    with pytest.raises(NotYet, match="declines to change the mode"):
        started(driver, "typed_vfs", "mixed_sizes: true", busy=True)


def test_starts_beyond_the_vfs_are_not_offered(driver):
    bench = started(driver, "typed_vfs", "mixed_sizes: true", vfs=4)
    assert catalogue(bench)["L4-6Q"] == (6, [0, 6, 12])


@pytest.mark.parametrize("layout", ["mdev_on_vfs", "typed_vfs"])
@pytest.mark.parametrize("lives", [1, 2])
def test_steps_that_are_killed_finish_when_run_again(driver, layout, lives):
    bench = started(driver, layout, "mixed_sizes: true")
    bench.grant("a", vgpu("L4-8Q"))
    driver.lives = lives
    with pytest.raises(Killed):
        bench.step("prepare", "a")
    bench.look()
    assert bench.offers["L4-8Q"].handles[bench.units[0].slot].prepared == (lives == 2)
    assert (bench.prepare("a")[0]["prepared"], len(driver.vgpus())) == (True, 1)
    driver.lives = 1
    with pytest.raises(Killed):
        bench.step("clean", "a")
    bench.look()
    bench.release("a")
    assert (driver.vgpus(), driver.notes) == ([], {})


@every_layout
def test_a_strangers_vgpu_takes_room_and_is_left_alone(driver, layout):
    bench = started(driver, layout, "types: ['*Q']")
    driver.make(driver.carriers()[-1], 901 if layout == "gpu" else 902, STRANGER)
    bench.look()
    assert room(bench) == [3, 0, 0, 0]
    bench.claim("a", vgpu("L4-6Q", 3))
    bench.release("a")
    assert [folder.name for _, folder in driver.vgpus()] in ([STRANGER], [driver.carriers()[-1].name])


@every_layout
def test_an_adopted_vgpu_is_kept_and_then_cleaned(driver, layout):
    bench = started(driver, layout)
    bench.grant("a", vgpu("L4-12Q"))
    driver.make(driver.carriers()[-1], 903, STRANGER)
    bench.look()
    (slot,), occupants = bench.offers["L4-12Q"].occupied, bench.offers["L4-12Q"].occupants
    bench.held["a"] = [replace(bench.units[0], slot=slot, adopted=True, uuid=occupants.get(slot))]
    bench.look()
    bench.step("prepare", "a")
    assert (bench.offers["L4-12Q"].handles[slot].prepared, len(driver.vgpus())) == (True, 1)
    bench.release("a")
    assert driver.vgpus() == []


def test_a_vf_that_a_stranger_takes_first_is_refused_and_left_alone(driver):
    bench = started(driver, "typed_vfs")
    bench.grant("a", vgpu("L4-6Q"))
    driver.make(driver.vfs()[bench.units[0].slot], 901, None)
    with pytest.raises(InUse, match="someone else's"):
        bench.step("prepare", "a")
    bench.look()
    bench.step("release", "a")
    assert len(driver.vgpus()) == 1


@pytest.mark.parametrize("layout", ["mdev_on_vfs", "typed_vfs"])
def test_a_stranger_without_a_position_bars_a_mixed_card(driver, layout):
    bench = started(driver, layout, "offer: vgpus", mixed=True)
    settings = driver.make(driver.vfs()[0], 901, STRANGER)
    bench.look()
    assert room(bench) == [0, 0, 0, 0]
    (settings / "placement_id").write_text("6\n")
    bench.look()
    assert room(bench) == [2, 2, 1, 1]  # start 0 is lost too, as the stranger has its VF
    assert bench.claim("a", vgpu("L4-12Q"))[0]["prepared"]


@every_layout
def test_a_vgpu_is_not_taken_from_a_running_vm(driver, layout):
    bench = started(driver, layout)
    descriptor = driver.open_in_a_process(bench.claim("a", vgpu("L4-6Q"))[0]["device_nodes"][1])
    with pytest.raises(NotYet, match="open in process 77"):
        bench.release("a")
    assert len(driver.vgpus()) == 1
    descriptor.unlink()
    bench.release("a")
    assert driver.vgpus() == []


@pytest.mark.parametrize("header", [True, False])
def test_types_that_cannot_be_made_are_not_given(driver, header):
    driver.header = header
    backed = {"id": 905, "name": "L4-1-6C", "size": 6, "starts": [], "most": 4, "profile": 19}
    bench = started(driver, "typed_vfs", types=[*L4[:3], L4[3] | {"refused": True}, backed])
    assert (room(bench), list(bench.offers)) == ([4, 4, 2, 0], [vgpu_type["name"] for vgpu_type in L4])


def test_an_excluded_vf_carries_nothing(driver):
    bench = started(driver, "typed_vfs", more="exclude: [{address: '3b:01.[0-4]'}]")
    addresses = {handle["address"] for handle in bench.claim("a", vgpu("L4-6Q", 3))}
    assert (addresses, room(bench)[0]) == ({f"0000:3b:01.{number}" for number in (5, 6, 7)}, 0)


def test_the_whole_card_goes_to_a_vm_and_comes_back_through_sriov_manage(driver):
    bench = started(driver, "typed_vfs", "offer: [whole, vgpus]")
    assert bench.claim("a", {"class": "PGPU"})[0]["prepared"]
    bench.set_up()
    assert driver.vfs() == []
    bench.release("a")
    assert [change.split()[1] for change in driver.changes if "sriov-manage" in change] == ["-e", "-d", "-e"]
    assert room(bench) == [4, 4, 2, 3]


@pytest.mark.parametrize(("layout", "expected"), [("mdev_on_vfs", [4, 4, 2, 3]), ("typed_vfs", [0, 0, 0, 0])])
def test_without_the_extra_only_mdevs_can_be_counted(driver, layout, expected):
    driver.without_extra()
    bench = started(driver, layout)
    assert room(bench) == expected
    assert "slotwise[nvidia]" in bench.seen.warnings[0]


def test_without_nvml_a_rule_for_mixed_sizes_gives_nothing(driver):
    driver.without_extra()
    assert room(started(driver, "mdev_on_vfs", "offer: vgpus, mixed_sizes: true")) == [0, 0, 0, 0]


@pytest.mark.parametrize(("mixed", "expected"), [(True, [0, 0, 0, 0]), (False, [3, 3, 0, 0])])
def test_without_nvml_a_card_whose_mdevs_show_mixed_sizes_gives_nothing(driver, mixed, expected):
    driver.without_extra()
    bench = started(driver, "mdev_on_vfs", mixed=mixed)
    driver.make(driver.carriers()[0], 901, "11111111-2222-4333-8444-555555555555")
    bench.look()
    assert room(bench) == expected


def test_a_full_card_without_nvml_does_not_offer_its_bare_vfs(driver):
    bench = started(driver, "typed_vfs", "traits: []")
    bench.claim("a", vgpu("L4-12Q", 2))
    driver.without_extra()
    bench.look()
    assert bench.seen.host.devices == ()


def test_bare_vfs_are_also_made_with_sriov_manage(driver):
    bench = started(driver, "typed_vfs", "offer: vfs")
    bench.claim("a", {"class": "VGPU"})
    assert driver.changes == [f"sriov-manage -e {GPU}"]


def test_an_unmanaged_host_is_told_to_enable_vfs(driver):
    driver.add(types=L4, layout="typed_vfs")
    bench = Bench(driver, "devices: [{match: {kind: gpu}}]")
    assert room(bench) == [0, 0, 0, 0]
    assert f"sriov-manage -e {GPU}" in bench.seen.warnings[0]


def test_a_key_for_another_way_is_refused(driver):
    with pytest.raises(BadInput, match="mixed_sizes: applies only to vgpus"):
        started(driver, "gpu", "offer: whole, mixed_sizes: true")
