"""Merging into the operator's own domain."""

import difflib
import re
from xml.etree import ElementTree

import pytest

from slotwise import BadInput
from slotwise.attach.domain.metadata import read_claim_metadata
from tests.support.domains import DUMPED_DOMAIN, Holdings

BIOS_DOMAIN = re.sub(r"\s*<(loader|nvram).*", "", DUMPED_DOMAIN)
FIRST_ADDRESS = "<address domain='0' bus='1' slot='00' function='0X0'/>"


def holdings():
    return Holdings().gpu(0, "a").nic(0, "a").cores(0, 2).pool("CUSTOM_HUGEPAGES_1G", 0, 4)


def own_domain(beside="", among=""):
    """The dumped domain, with more beside its devices and among them."""
    return DUMPED_DOMAIN.replace("<devices>", f"{beside}<devices>{among}")


def test_only_the_lines_that_the_claim_decides_are_changed():
    own = '<?xml version="1.0"?>\n<!-- Ours. -->\n' + own_domain(
        '<description>a &amp; b &lt; ü</description>\n  <metadata>\n    <ns0:os xmlns:ns0="urn:os"\n'
        '      id="deb&#10;ian"/>\n  </metadata>\n  ',
        "\n    <!-- The system disk. -->",
    )
    own += "<!-- The end. -->\n"
    merged = holdings().domain(own).xml
    removed = [
        line[2:].strip() for line in difflib.ndiff(own.splitlines(), merged.splitlines()) if line[0] == "-"
    ]
    assert removed == ["<domain type='kvm'>", "<vcpu placement='static'>4</vcpu>"]
    indexes = [
        bus.get("index") for bus in ElementTree.fromstring(merged).iterfind("devices/controller[@type='pci']")
    ]
    assert indexes == list(map(str, range(11)))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff\n\n" + text,
        lambda text: re.sub(r">\s+<", "><", text),
        lambda text: text.replace("  ", "\t").replace("'", '"'),
        lambda text: "<?xml version='1.0' encoding='UTF-16'?>" + text,
    ],
)
def test_a_file_gives_the_same_domain_however_it_was_saved(save):
    merged = holdings().domain(save(DUMPED_DOMAIN)).xml
    assert holdings().domain(merged).xml == merged
    assert ("\r\n" in merged) == ("\r\n" in save(DUMPED_DOMAIN))
    clean = holdings().domain(DUMPED_DOMAIN).xml
    canonical = [ElementTree.canonicalize(text.encode(), strip_text=True) for text in (merged, clean)]
    assert canonical[0] == canonical[1]


def test_another_claim_replaces_all_that_the_last_one_brought():
    first = holdings().usb().mdev(1).domain(DUMPED_DOMAIN).xml
    other = Holdings().nic(1).pool("VCPU", 1, 2).pool("MEMORY_MB", 1, 512)
    domain = other.domain(first)
    lines = [
        re.sub(r"string=\d+", "", text).splitlines() for text in (domain.xml, other.domain(DUMPED_DOMAIN).xml)
    ]
    assert sorted(lines[0]) == sorted(lines[1])
    assert domain.notes == ("the domain no longer uses hugepages, because the claim holds none.",)


def test_a_claim_without_cpus_or_memory_keeps_the_domains():
    xml = Holdings().gpu(0).gpu(1).xml(DUMPED_DOMAIN.replace("'KiB'>4194304", "'GiB'>6"))
    assert [(cell.get("cpus"), cell.get("memory")) for cell in xml.iter("cell")] == [
        ("0-1", "3145728"),
        ("2-3", "3145728"),
    ]


def test_a_domain_that_gives_its_memory_only_in_cells_keeps_their_sum():
    cells = "<cell memory='64' unit='GiB'/><cell memory='1048576'/><cell memory='0'/>"
    xml = Holdings().gpu(0).xml(f"<domain type='kvm'><cpu><numa>{cells}</numa></cpu></domain>")
    assert xml.findtext("memory") == str(65 * 2**20)


@pytest.mark.parametrize("filler", [" " * 10_000, "stray text"], ids=["spaces", "text"])
def test_what_stands_before_the_first_element_is_not_copied_for_each_new_one(filler):
    merged = holdings().domain(f"<domain type='kvm'>\n{filler}<name>own</name></domain>").xml
    assert merged.count(filler) == 1


def test_other_tuning_stays_and_so_do_the_comments_in_what_is_replaced():
    own = own_domain(
        "<cputune><shares>2048</shares><vcpupin vcpu='0' cpuset='9'/>"
        "<iothreadpin iothread='1' cpuset='9'/></cputune>"
        "<memoryBacking><hugepages><!-- Why. --></hugepages><access mode='shared'/></memoryBacking>"
    ).replace("</cpu>", "<numa><cell cpus='0-3' memory='4194304' memAccess='shared'/></numa></cpu>")
    xml = holdings().xml(own)
    assert xml.findtext("cputune/shares") == "2048" and xml.find("memoryBacking/access") is not None
    assert xml.find("cputune/iothreadpin").get("cpuset") == "0-3"
    assert [cell.get("memAccess") for cell in xml.iter("cell")] == ["shared"]
    assert "<!-- Why. -->" in holdings().domain(own).xml


def test_a_hostdev_that_was_pasted_in_is_moved_and_keeps_its_settings_and_a_strangers_is_left_alone():
    hostdev = (
        "<hostdev mode='subsystem' type='pci' managed='yes'><source>{}</source><rom bar='off'/></hostdev>"
    )
    own = own_domain(among=hostdev.format(FIRST_ADDRESS) + hostdev.format("<address bus='0x99'/>"))
    pasted, stranger, _ = holdings().xml(own).iter("hostdev")
    assert (pasted.get("managed"), pasted.find("rom").get("bar"), pasted.find("address").get("bus")) == (
        "no",
        "off",
        "0x09",
    )
    assert stranger.find("address") is None
    assert "keeps 1 <hostdev> of its own" in holdings().domain(own).notes[-1]


def test_the_window_joins_a_command_line_under_any_prefix_and_a_larger_one_stays():
    own = own_domain("<q:commandline><q:arg value='-S'/></q:commandline>").replace(
        "type='kvm'", "type='kvm' xmlns:q='http://libvirt.org/schemas/domain/qemu/1.0'"
    )
    merged = holdings().domain(own).xml
    assert re.findall("<q:arg value='(.*?)'", merged) == [
        "-S",
        "-fw_cfg",
        "name=opt/ovmf/X-PciMmio64Mb,string=524288",
    ]
    assert holdings().domain(merged.replace("=524288", "=1024")).xml == merged
    assert "=2097152" in holdings().domain(merged.replace("=524288", "=2097152")).xml


def test_release_on_shutdown_is_kept_for_the_same_claim_until_it_is_turned_off():
    def releases(text, **options):
        return read_claim_metadata(holdings().xml(text, **options)).release_on_shutdown

    asking = holdings().domain(release_on_shutdown=True).xml
    assert releases(asking) and releases(
        asking.replace("slotwise:claim ", "s:claim ").replace(":slotwise=", ":s=")
    )
    assert not releases(asking, release_on_shutdown=False)
    assert not releases(asking.replace("uuid='0b", "uuid='ff"))


def test_an_installed_bios_guest_keeps_its_bios_unless_a_bar_needs_uefi():
    domain = Holdings().gpu(0, bars="16M,256M").domain(BIOS_DOMAIN)
    assert "efi" not in domain.xml and "ovmf" not in domain.xml and "keeps its BIOS" in domain.notes[-1]
    with pytest.raises(BadInput, match="BAR of 128G, which needs UEFI"):
        holdings().domain(BIOS_DOMAIN)
    assert (
        holdings().xml(BIOS_DOMAIN.replace("device='disk'", "device='cdrom'")).find("os").get("firmware")
        == "efi"
    )


@pytest.mark.parametrize(
    ("own", "complaint"),
    [
        ("", "XML is empty"),
        ("\n\n<domain>\n</domian>", "mismatched tag. Mend line 4"),
        ("<!DOCTYPE domain [<!ENTITY a 'b'>]><domain/>", "DOCTYPE"),
        ("<a>" * 40 + "</a>" * 40, "over 32 levels"),
        ("<a>" + "<!---->" * 20_000 + "</a>", "over 20,000 elements"),
        ("<network/>", "starts with <network>"),
        ("<domain type='xen'/>", "type is 'xen'"),
        (DUMPED_DOMAIN.replace("pc-q35-10.0", "pc-i440fx-7.2"), "'pc-i440fx-7.2', which has no PCI Express"),
        ("<domain type='kvm'><devices><disk><target bus='ide'/></disk></devices></domain>", "no PCI Express"),
        (DUMPED_DOMAIN.replace("x86_64'", "aarch64'"), "is for 'aarch64'"),
        (DUMPED_DOMAIN.replace(">4<", ">four<"), "<vcpu> holds 'four'"),
        (DUMPED_DOMAIN.replace("KiB", "gigs"), "has the unit 'gigs'"),
        (DUMPED_DOMAIN.replace("</cpu>", "<maxphysaddr mode='emulate' bits='39'/></cpu>"), "need 40"),
        (own_domain("<memtune><hard_limit unit='G'>3</hard_limit></memtune>"), "not above the 4G"),
        (own_domain("<memoryBacking><source type='anonymous'/></memoryBacking>"), "not for hugepages"),
        (own_domain(among="<memory model='dimm'/>"), "a <memory> device"),
        (
            own_domain(among="<controller type='pci' model='pcie-expander-bus'/>"),
            "pcie-expander-bus of its own",
        ),
        (own_domain(among="<controller type='pci' model='pcie-root-port'/>" * 250), "255 PCI controllers"),
        (
            own_domain(among=f"<interface type='hostdev'><source>{FIRST_ADDRESS}</source></interface>"),
            "MAC and VLAN",
        ),
        (holdings().domain(DUMPED_DOMAIN).xml.replace("bus='0x03'", "bus='0x07'"), "<disk> on bus 7"),
        (
            own_domain(
                among=f"<controller type='pci' index='0x{'f' * 5000}'><alias name='ua-slotwise-0'/>"
                f"</controller><disk><address type='pci' bus='0x{'f' * 5000}'/></disk>"
            ),
            "Remove its <address>",
        ),
    ],
    ids=lambda value: value if len(value) < 60 else "",
)
def test_a_domain_that_the_merge_would_break_is_refused_with_the_cause(own, complaint):
    with pytest.raises(BadInput, match=complaint):
        holdings().domain(own)
