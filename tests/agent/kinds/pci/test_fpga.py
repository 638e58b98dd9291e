"""FPGAs, on sysfs trees that follow their drivers' documentation."""

from contextlib import nullcontext

import pytest

from slotwise import BadInput
from slotwise.model.errors import DeviceFault, NotYet
from tests.support.bench import Bench, Kernel, Killed
from tests.support.sysfs import Sysfs

CARD, FPGA = "0000:05:00.1", {"class": "FPGA"}
TRUSTING = "allow_flashing: true, erase: false"
AES = FPGA | {"type": "aes"}
# The driver, its folder, where in that the function and the shell are, and the tenant's node.
DRIVERS = {
    "dfl": (
        *("dfl-pci", "fpga_region", "fpga_region/region0/dfl-port.2/afu_id"),
        *("fpga_region/region0/dfl-fme.2/dfl-fme-region.0/fpga_region/region1/compat_id", "/dev/dfl-port.2"),
    ),
    "intel-fpga": (
        *("dfl-pci", "fpga", "fpga/intel-fpga-dev.0/intel-fpga-port.0/afu_id"),
        *("fpga/intel-fpga-dev.0/intel-fpga-fme.0/pr/interface_id", "/dev/intel-fpga-port.0"),
    ),
    "xrt": ("xocl", "xclbinuuid", "xclbinuuid", "rom.u.0/VBNV", "/dev/dri/renderD129"),
}


class Board(Kernel):
    """What its host driver shows is hidden while it is on another."""

    def __init__(self, root, family):
        super().__init__(sysfs := Sysfs(root))
        self.driver, self.shown, function, shell, self.node = DRIVERS[family]
        ids = "10ee:5005" if family == "xrt" else "8086:0b2b"
        card = sysfs.pci(CARD, ids, "1200", driver=self.driver, group=5, driver_override="(null)")
        self.function = card / function
        for file, text in ((self.function, "f00d\0"), (card / shell, "shell-1")):
            sysfs.write(file.parent, **{file.name: text})
        if family == "xrt":
            sysfs.write(card / "drm/renderD129")

    def unbind(self, address):
        super().unbind(address)
        if (shown := self.folder(CARD) / self.shown).exists():
            shown.rename(shown.with_name("hidden"))

    def bind(self, address, driver):
        super().bind(address, driver)
        if driver == self.driver:
            (self.folder(CARD) / "hidden").rename(self.folder(CARD) / self.shown)


@pytest.fixture(params=DRIVERS)
def board(request, tmp_path):
    return Board(tmp_path / "box", request.param)


def programmable(board, script=None):
    script = script or f"echo $SLOTWISE_TYPE-$SLOTWISE_LOCATION > {board.function}"
    images = f"{{aes: &load [sh, -c, '{script}'], zip: *load}}"
    return Bench(board, f"manage: true\ndevices: [{{match: {{kind: fpga}}, images: {images}, {TRUSTING}}}]")


def runs(board):
    return sum(change.startswith("sh ") for change in board.changes)


def test_a_container_gets_the_port_and_no_management_node(board):
    bench = Bench(board, "manage: true\ndevices: [{match: {kind: fpga}}]")
    assert bench.known[CARD].items() >= {"function": "f00d", "shell": "shell-1"}.items()
    (handle,) = bench.claim("a", FPGA | {"where": {"function": "f00d"}}, "container")
    assert (handle["prepared"], handle["device_nodes"]) == (True, [board.node])


@pytest.mark.parametrize("manage", ["true", "false"])
@pytest.mark.parametrize("driver", [None, "vfio-pci"])
def test_no_tenant_gets_a_card_that_it_could_flash_unless_the_rule_allows_it(board, manage, driver):
    if driver:
        board.unbind(CARD)
        board.bind(CARD, driver)
    bench = Bench(board, f"manage: {manage}\ndevices: [{{match: {{kind: fpga}}}}]")
    is_xilinx = board.driver == "xocl"
    assert (bench.capacity(FPGA, "container"), bench.capacity(FPGA)) == (is_xilinx or not driver, is_xilinx)
    assert is_xilinx or "allow_flashing: true" in bench.offers[None].not_for_vm
    allowed = Bench(board, f"manage: {manage}\ndevices: [{{match: {{kind: fpga}}, allow_flashing: true}}]")
    assert allowed.capacity(FPGA) == 1


@pytest.mark.parametrize("setting", ["", "erase: false", "clean: 'true'"])
def test_a_card_is_not_handed_on_with_its_tenants_data_unless_the_rule_says_so(board, setting):
    bench = Bench(board, f"manage: true\ndevices: [{{match: {{kind: fpga}}, {setting}}}]")
    bench.claim("a", FPGA, "container")
    with nullcontext() if setting else pytest.raises(DeviceFault, match="last tenant's data"):
        bench.release("a")


def test_a_card_that_a_stranger_uses_is_not_offered(board):
    board.open_in_a_process(board.node)
    assert Bench(board, "devices: [{match: {kind: fpga}}]").capacity(FPGA, "container") == 0


def test_an_intel_cards_vf_has_no_management_engine_and_goes_to_a_vm(tmp_path):
    sysfs = Sysfs(tmp_path)
    pf = sysfs.pci("0000:05:00.0", "8086:0b2b", "1200", driver="dfl-pci", group=5, sriov_totalvfs=1)
    (vf,) = sysfs.vfs(pf, 1, "8086:0b2c", "1200", group=6)
    bench = Bench(Kernel(sysfs), "devices: [{match: {kind: fpga}, offer: [whole, vfs]}]")
    assert bench.claim("vm", FPGA)[0]["address"] == vf.name


def test_an_image_is_programmed_once_for_each_tenant(board):
    bench = programmable(board)
    bench.claim("a", AES, "container")
    bench.prepare("a")
    assert (bench.known[CARD]["function"], runs(board)) == (f"aes-{CARD}", 1)
    assert bench.capacity(FPGA, "container") == 0
    bench.release("a")
    assert board.notes == {}
    bench.claim("b", AES, "container")
    assert runs(board) == 2


def test_a_request_for_the_loaded_function_does_not_program(board):
    bench = programmable(board)
    bench.claim("a", FPGA | {"where": {"function": "f00d"}}, "container")
    assert (bench.units[0].type, runs(board)) == (None, 0)


def test_a_vms_function_is_reported_before_vfio_hides_it(board):
    bench = programmable(board)
    with pytest.raises(NotYet, match="reported first"):
        bench.claim("a", AES)
    bench.look()
    assert bench.prepare("a")[0]["device_nodes"] == ["/dev/vfio/vfio", "/dev/vfio/5"]
    assert not board.function.exists()
    assert (bench.known[CARD]["function"], runs(board)) == (f"aes-{CARD}", 1)
    bench.release("a")
    assert board.function.exists()


def test_an_open_card_is_one_occupied_unit(board):
    board.unbind(CARD)
    board.bind(CARD, "vfio-pci")
    bench = programmable(board)
    bench.grant("a", AES)
    board.sysfs.write(board.folder(CARD), enable=1)
    bench.look()
    assert [name for name, offer in bench.offers.items() if offer.occupied] == ["aes"]
    bench.held.clear()
    bench.ledger.release("a")
    bench.look()
    assert [name for name, offer in bench.offers.items() if offer.occupied] == [None]
    assert bench.capacity(AES) == 0


def test_a_card_that_rests_on_vfio_is_programmed_on_its_host_driver(board):
    board.unbind(CARD)
    board.bind(CARD, "vfio-pci")
    bench = programmable(board)
    bench.claim("a", AES, "container")
    assert bench.known[CARD]["function"] == f"aes-{CARD}"
    bench.release("a")
    assert (board.folder(CARD) / "driver").readlink().name == "vfio-pci"


def test_programming_that_was_cut_short_is_done_again(board):
    bench, board.lives = programmable(board), 1
    with pytest.raises(Killed):
        bench.claim("a", AES, "container")
    assert (bench.prepare("a")[0]["prepared"], runs(board)) == (True, 2)


def test_a_card_in_use_is_not_programmed_and_a_failure_is_a_fault(board):
    bench, descriptor = programmable(board, "echo wrong shell; exit 3"), board.open_in_a_process(board.node)
    with pytest.raises(NotYet, match="open in process 77"):
        bench.claim("a", AES, "container")
    descriptor.unlink()
    with pytest.raises(DeviceFault, match="exited with 3: wrong shell"):
        bench.prepare("a")


@pytest.mark.parametrize(
    ("management", "user"),
    [
        ({"ids": "10ee:5004", "driver": "xclmgmt"}, {"ids": "10ee:5005"}),
        ({"ids": "13fe:0001", "mgmt_pf": ""}, {"ids": "13fe:0009", "user_pf": ""}),
        ({"ids": "10ee:0001"}, {"ids": "10ee:0009", "user_pf": ""}),
        ({"ids": "10ee:5004", "driver": "vfio-pci"}, {"ids": "10ee:5005", "driver": "vfio-pci"}),
    ],
)
@pytest.mark.parametrize(("number", "group"), [(0, 1), (1, 2)])
def test_the_management_function_is_never_offered(tmp_path, management, user, number, group):
    sysfs = Sysfs(tmp_path)
    sysfs.pci(f"0000:05:00.{number}", pci_class="1200", group=1, **management)
    sysfs.pci(f"0000:05:00.{1 - number}", pci_class="1200", group=group, **user)
    bench = Bench(Kernel(sysfs), "devices: [{match: {address: '*'}}]")
    assert list(bench.known) == [f"0000:05:00.{1 - number}"]
    assert [bench.capacity(FPGA, attach) for attach in ("container", "vm")] == [1, group != 1]


def test_an_empty_card_has_no_function(tmp_path):
    (board := Board(tmp_path, "xrt")).function.write_text("00000000-0000-0000-0000-000000000000\n")
    assert "function" not in programmable(board).known[CARD]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("images: {aes: }", "images.aes: has no command"),
        ("images: [aes]", "must be a mapping"),
        ("images: {aes: load $SLOTWISE_LOCATION}", "no shell"),
        ("images: {aes: load}, offer: vfs", "applies only to whole"),
    ],
)
def test_bad_images_are_explained(tmp_path, rule, message):
    with pytest.raises(BadInput, match=message):
        Bench(Kernel(Sysfs(tmp_path)), f"devices: [{{match: {{kind: fpga}}, {rule}}}]")
