"""An agent with OpenStack's own config files. The openstack suite holds them against Nova's code."""

import codecs
import json
from pathlib import Path

import pytest

from slotwise import BadInput, DeviceFault, InUse
from slotwise.agent.config_files import load_config
from slotwise.agent.survey import survey_machine
from tests.support.bench import Bench, Kernel
from tests.support.sysfs import Sysfs

T4, NIC, VGPU, DRIVE = "0000:0a:00.0", "0000:30:00.0", "0000:a0:00.0", "0000:b0:00.0"
A100 = "0000:c0:00.0"
LISTED = "[devices]\nenabled_mdev_types = nvidia-610\n[mdev_nvidia-610]\ndevice_addresses = "
CLEAN = """\
[DEFAULT]
transport_url = rabbit://nova:s3cret@mq/
[pci]
device_spec = {"vendor_id": "10de", "product_id": "1eb8", "traits": "t4"}
device_spec = {"address": "0000:30:00.0", "product_id": "1889", "physical_network": "fabric"}
[devices]
enabled_mdev_types = nvidia-610
"""


@pytest.fixture
def sysfs(tmp_path):
    tree = Sysfs(tmp_path / "box")
    tree.pci(T4, "10de:1eb8", "0302", driver="nouveau", group=1, driver_override="(null)", enable=0)
    tree.pci("0000:0a:00.1", "10de:10f8", "0403", group=1, driver="vfio-pci")
    nic = tree.pci(NIC, "8086:1592", "0200", driver="ice", group=2, sriov_totalvfs=8)
    tree.write(nic / "net/ens1", flags="0x1002")
    for index, vf in enumerate(
        tree.vfs(nic, 2, "8086:1889", "0200", driver="iavf", driver_override="(null)")
    ):
        tree.link(vf / "iommu_group", f"kernel/iommu_groups/{10 + index}")
        tree.write(vf / f"net/ens1v{index}", flags="0x1002")
    card = tree.pci(VGPU, "10de:25b6", "0302", driver="nvidia", group=3)
    tree.mdev_type(
        card, "nvidia-610", 4, name="NVIDIA A2-4Q", description="framebuffer=4096M, max_instance=4"
    )
    tree.pci(DRIVE, "144d:a80a", "0108", driver="nvme", group=4)
    return tree


def config(sysfs, text, name="nova.conf"):
    (path := sysfs.root.parent / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(path, name, Path.read_bytes)


def look(sysfs, *given):
    return survey_machine(sysfs.root, config(sysfs, *given))


def offers(sysfs, *given):
    devices = look(sysfs, *given).host.devices
    return {d.id: [(o.resource_class, o.type, len(o.slots)) for o in d.offers] for d in devices}


def specs(*entries):
    return "[pci]\n" + "".join(f"device_spec = {json.dumps(entry)}\n" for entry in entries)


def bench(sysfs, *entries):
    managed = Bench(Kernel(sysfs), "")
    managed.config = config(sysfs, specs(*entries) + "[slotwise]\nmanage = true\n")
    managed.look()
    return managed


def test_a_nova_conf_selects_its_devices(sysfs):
    assert offers(sysfs, CLEAN) == {
        T4: [("CUSTOM_PCI_10DE_1EB8", None, 1)],
        NIC: [("CUSTOM_PCI_8086_1889", "type-VF", 2)],
        VGPU: [("VGPU", "NVIDIA A2-4Q", 4)],
    }
    found = look(sysfs, CLEAN)
    gpu, nic, _ = found.host.devices
    assert (gpu.traits, nic.attributes["physical_network"], found.warnings) == (("CUSTOM_T4",), "fabric", [])
    assert [summary.rule_labels for summary in found.card_summaries if summary.device] == [
        [f"nova.conf:{n}"] for n in (4, 5, 7)
    ]


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace('", "', '",\n\t"').replace("types = ", "types =\n  "),
        "# one\n; two\n" + CLEAN.replace("\n", "  \n\n  # device_spec = {}\n"),
        CLEAN.replace("[pci]", "[PCI]\n  # a note").replace(" = ", ": "),
        CLEAN.replace("device_spec", "passthrough_whitelist").replace("mdev_types", "vgpu_types"),
        CLEAN.replace("10de", "$gpus").replace("[pci]", "gpus = 10de\n[pci]"),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(sysfs, saved):
    assert look(sysfs, saved).host == look(sysfs, CLEAN).host


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("device_spec = {'vendor_id': '10de'}", ":2: .*double quotes"),
        ('device_spec = {"vendor_id": "10de",}', ":2: .*Remove the comma"),
        ('device_spec = {"vendor_id": "10de"}  # T4', ":2: .*comment needs a line"),
        (
            'device_spec = {"vendor_id": "10de",\n  # T4\n  "product_id": "1eb8"}',
            ":3: .*comment needs a line",
        ),
        ('device_spec = {"vendor_id": "10de",\n# T4\n  "product_id": "1eb8"}', ":4: .*comment above it"),
        ('device_spec = {"vendor_id": "10de",\n"product_id": "1eb8"}', ":3: .*indent it"),
        ('device_spec = {"vendor_id": "10de", \\\n  "product_id": "1eb8"}', ":2: .*no backslash"),
        ("device_spec = {\u201cvendor_id\u201d: 1}", ":2: .*straight quotes"),
        ("device_spec =", ":2: .*is empty"),
        ('device_spec = {"vendor_id": 8086}', ":2: .*in quotes"),
        ('device_spec = {"address": "0000:0*:00.0"}', r":2: .*the bus .*\* alone"),
        ('device_spec = {"address": {"bus": "*"}}', ":2: .*no regular expression"),
        *(
            (f'device_spec = {{"address": {{"bus": "{pattern}[xy]"}}}}', ":2: .*too long")
            for pattern in ("(a?|b?)" * 40, "(?:(?:){9999}){9999}")
        ),
        ("[devices]\nenabled_mdev_types = a\n password = s3cret", ":3: [^']*Do not indent a key.$"),
        ('device_spec = {"address": "0a:", "devname": "ens1"}', ":2: .*Keep one"),
        ('device_spec = {"resource_class": "custom_a-b"}', ":2: .*Placement refuses"),
        ('device_spec = {"traits": ["a"]}', ":2: .*commas"),
        ('device_spec = {"devname": "$nic"}', ":2: .*names no option"),
        pytest.param("device_spec = " + "[" * 100_000, ":2: .*too deep", id="deep"),
        ("password s3cret", ":2: is not `key = value`. If it continues the line above, indent it.$"),
        ("[devices]\nenabled_mdev_types = nvidia-610 # A2", ":3: .*no comment"),
        ("[slotwise]\nmanaged = true", ":3: managed: unknown key. Did you mean 'manage'"),
        ("[slotwise]\n\nreserve = {cpu: 2}", ":4: reserve.cpu: unknown key"),
    ],
)
def test_a_fault_is_named_with_its_line(sysfs, lines, said):
    with pytest.raises(BadInput, match=f"^nova.conf{said}"):
        config(sysfs, f"[pci]\n{lines}\n")


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        (specs({"vendor": "8086"}), 2, "Did you mean 'vendor_id'"),
        (specs({"vendor": "8086"}), 2, "every PCI device"),
        (specs({"vendor_id": "144d", "device_id": "1"}), 2, "Did you mean 'product_id'"),
        (specs({"devname": "ens1"}, {"address": "0a"}), 3, "slot 0a of every bus"),
        (specs({"address": "0000:0a"}), 2, "bus 00, slot 0a"),
        (specs({"address": {"bus": "a"}}), 2, "takes a0, af and more"),
        (specs({"address": {"bus": "0A"}}), 2, "lower case"),
        (specs({"address": {"bus": "0a", "func": "1"}}), 2, "'func' in address is ignored"),
        (specs({"address": "30:00.0"}), 2, "without its VFs"),
        (specs({"address": "0a:"}), 2, f"travels with the GPU {T4}"),
        (specs({"devname": "ens9"}), 2, "matches nothing"),
        (specs({"vendor_id": "144d", "traits": "blue, big"}), 2, "CUSTOM__BIG"),
        (specs({"address": "30:01.0", "traits": "a"}, {"address": "30:01.1"}), 3, "all its parts share"),
        (specs({"product_id": "1889", "one_time_use": 1}) + "report_in_placement = on", 2, "on a VF"),
        ("[pci]\ndev_spec = {}", 2, "Did you mean 'device_spec'"),
        ("[DEFAULT]\ndevice_spec = {}", 2, "belongs under [pci]"),
        ("[DEFAULT]\ndebug = true\n  pci_passthrough_whitelist = {}", 3, "is indented"),
        ("[devices]\nenabled_mdev_types = nvidia-610\n[mdev_nvidia-610]\nmax_instances = 3", 2, "left out"),
        ("[devices]\nenabled_mdev_types = nvidia-610\n[mdev_nvidia-610]\nmdev_class = CUSTOM_A", 4, "VGPU"),
        (CLEAN + "[slotwise]\nroot = nova", 5, "Neutron"),
        (specs({"vendor_id": "144d", "managed": False}) + "[slotwise]\nroot = nova", 2, "keep its driver"),
        (specs({"devname": "ens1v1"}) + "[slotwise]\nmanage = true", 2, "Give address 0000:30:01.1"),
    ],
)
def test_a_trap_is_warned_of_with_its_line(sysfs, text, line, said):
    warnings = look(sysfs, text).warnings
    assert any(warning.startswith(f"nova.conf:{line}: ") and said in warning for warning in warnings), (
        warnings
    )


def test_a_stray_first_line_does_not_make_it_yaml(sysfs):
    with pytest.raises(BadInput, match=r"^nova\.conf:1: is not `key = value`"):
        config(sysfs, f"cn1 settings\n{CLEAN}")


@pytest.mark.parametrize(
    "bus",
    ["|".join(f"{n:02x}" for n in range(0x20)), "(0[a-f])|(1.)|(2a)|(3b)|(4c)|(5d)", "^(0|1){1,2}[|(a]+$"],
)
def test_a_long_pattern_is_no_slow_one(sysfs, bus):
    assert list(offers(sysfs, specs({"address": {"bus": bus}}))) == [T4]


def test_a_mistyped_key_does_not_pass_for_a_fact(sysfs):
    (drive,) = look(sysfs, specs({"vendor_id": "144d", "iommu_group": "9", "tier": "hot"})).host.devices
    assert (drive.attributes["iommu_group"], drive.attributes["tier"]) == ("4", "hot")


def test_the_slotwise_section_has_the_keys_of_yaml(sysfs):
    section = "name = cn1\ntraits = CUSTOM_A, CUSTOM_B\nattributes = {rack: r1}\nexclude = [{kind: gpu}]\n"
    host = look(sysfs, f"{CLEAN}[slotwise]\n{section}").host
    assert (host.name, host.traits, host.attributes) == ("cn1", ("CUSTOM_A", "CUSTOM_B"), {"rack": "r1"})
    assert [device.id for device in host.devices] == [NIC]


def test_what_nova_still_lists_is_not_offered(sysfs, tmp_path):
    (tmp_path / "devices.conf").write_text(CLEAN)
    (folder := tmp_path / "nova.conf.d").mkdir()
    (folder / "01.conf").write_text("")
    yaml_text = (
        "root: nova\ndevices_from: devices.conf\nexclude_from: nova.conf.d\ndevices: [{match: {kind: nvme}}]"
    )
    with pytest.raises(BadInput, match="has no section"):
        config(sysfs, yaml_text, "agent.yaml")
    (folder / "01.conf").write_text(specs({"address": "30:01.0"}))
    (folder / "02.conf").write_text(
        specs({"vendor_id": "144d"}) + "[devices]\nenabled_mdev_types = nvidia-610"
    )
    assert offers(sysfs, yaml_text, "agent.yaml") == {
        T4: [("CUSTOM_PCI_10DE_1EB8", None, 1)],
        NIC: [("CUSTOM_PCI_8086_1889", "type-VF", 1)],
    }


def test_a_conf_brings_its_folder(sysfs, tmp_path):
    (tmp_path / "nova.conf.d").mkdir()
    (tmp_path / "nova.conf.d/pci.conf").write_text(specs({"vendor_id": "144d"}))
    assert list(offers(sysfs, "[DEFAULT]")) == [DRIVE]
    assert offers(sysfs, "devices: [{match: {kind: nvme}}]\nexclude_from: nova.conf", "a.yaml") == {}


@pytest.mark.parametrize(
    ("novas", "kept"),
    [
        (f"{LISTED}{VGPU}\nmax_instances = 3", VGPU),
        ("[devices]\nenabled_mdev_types = nvidia-700", A100),
        (f"{LISTED}{T4}", T4),
        (f"{LISTED}0000:c0:00.4", A100),
        (specs({"address": "0000:c0:00.4"}), A100),
    ],
)
def test_what_nova_may_yet_take_is_not_offered(sysfs, tmp_path, novas, kept):
    sysfs.pci(A100, "10de:20b5", "0302", driver="nvidia", group=5, sriov_totalvfs=16)
    (tmp_path / "nova.conf").write_text(novas)
    offered = offers(sysfs, "devices: [{match: {kind: gpu}}]\nexclude_from: nova.conf", "a.yaml")
    assert set(offered) == {T4, VGPU, A100} - {kept}


@pytest.mark.parametrize(
    ("entry", "is_kept"),
    [
        ({"vendor_id": "15b3", "product_id": "101e"}, True),
        ({"address": "0000:d0:00.0", "product_id": "101e"}, True),
        ({"devname": "ens9", "product_id": "101e"}, True),
        ({"address": "0000:d1:00.*"}, True),
        ({"address": {"bus": "d1", "function": "[67]"}}, True),
        ({"address": {"bus": "d1", "function": "[17]"}}, False),
        ({"address": "0000:d1:01.*"}, False),
        ({"address": NIC, "product_id": "101e"}, False),
        ({"vendor_id": "15b3", "product_id": "1018"}, False),
    ],
)
def test_a_card_is_not_offered_if_nova_would_take_its_future_vfs(sysfs, tmp_path, entry, is_kept):
    # Its VFs will be functions 0, 2, 4 and 6 of 0000:d1:00.
    sriov = {"sriov_totalvfs": 4, "sriov_offset": 256, "sriov_stride": 2, "sriov_vf_device": "101e"}
    card = sysfs.pci("0000:d0:00.0", "15b3:101d", "0200", driver="mlx5_core", group=5, **sriov)
    sysfs.write(card / "net/ens9", flags="0x1002")
    (tmp_path / "nova.conf").write_text(specs(entry))
    offered = offers(sysfs, "devices: [{match: {vendor_id: 15b3}}]\nexclude_from: nova.conf", "a.yaml")
    assert list(offered) == ([] if is_kept else [card.name])


@pytest.mark.parametrize(
    ("root", "agents_class", "novas_class", "is_barred"),
    [
        ("nova", "VGPU", "VGPU", True),
        ("nova", "CUSTOM_SMALL", "CUSTOM_SMALL", True),
        ("nova", "CUSTOM_SMALL", "VGPU", False),
        ("nova", "VGPU", "CUSTOM_SMALL", False),
        ("slotwise", "VGPU", "VGPU", False),
    ],
)
def test_a_class_of_novas_mdevs_goes_to_nobody(sysfs, tmp_path, root, agents_class, novas_class, is_barred):
    (tmp_path / "nova.conf").write_text(f"{LISTED}{T4}\nmdev_class = {novas_class}")
    rule = {"match": {"address": VGPU}, "class": agents_class}
    agent = {"root": root, "devices": [rule], "exclude_from": "nova.conf"}
    ((offer,),) = (device.offers for device in look(sysfs, json.dumps(agent), "a.yaml").host.devices)
    assert offer.barred.endswith("another `class`") if is_barred else offer.barred is None


def test_each_service_that_keeps_devices_is_read_in_its_own_way(sysfs, tmp_path):
    (tmp_path / "nova.conf").write_text(specs({"address": NIC}))
    (tmp_path / "cyborg.conf").write_text("[agent]\nenabled_drivers = nvidia_gpu_driver")
    both = "[nova.conf, cyborg.conf]"
    assert list(offers(sysfs, f'devices: [{{match: {{address: "*"}}}}]\nexclude_from: {both}', "a.yaml")) == [
        DRIVE
    ]
    with pytest.raises(BadInput, match="one service"):
        config(sysfs, f"devices_from: {both}", "a.yaml")


def test_a_cyborg_conf_gives_cyborgs_classes_and_traits(sysfs):
    text = f"""\
[agent]
enabled_drivers = nvidia_gpu_driver, pci_driver, intel_qat_driver
resource_provider_name = cn1.example.net
[gpu_devices]
enabled_vgpu_types = nvidia-610
[vgpu_nvidia-610]
device_addresses = {VGPU}
[pci]
passthrough_whitelist = {{"address": "{NIC}"}}
[nvme]
device_spec = {{"clear_action": "sanitize"}}
"""
    found = look(sysfs, text, "cyborg.conf")
    assert {d.id: (*(o.resource_class for o in d.offers), *d.traits) for d in found.host.devices} == {
        T4: ("PGPU", "CUSTOM_NVIDIA_1EB8"),
        NIC: ("CUSTOM_PCI", "CUSTOM_PCI_INTEL", "CUSTOM_PCI_PRODUCT_ID_1592"),
        VGPU: ("VGPU", "CUSTOM_NVIDIA_25B6_A2_4Q"),
        DRIVE: ("CUSTOM_NVME",),
    }
    assert found.host.name == "cn1.example.net"
    assert all(
        any(word in warning for warning in found.warnings) for word in ("intel_qat_driver", "nvme format")
    )
    assert NIC not in offers(sysfs, text.replace("pci_driver, ", ""), "cyborg.conf")


def test_a_remote_managed_vf_needs_a_serial_number(sysfs):
    text = specs({"product_id": "1889", "remote_managed": "true"})
    assert offers(sysfs, text) == {}
    sysfs.write(f"bus/pci/devices/{NIC}", vpd=b"\x82\x03\x00DPU\x90\x0b\x00PN\x01xSN\x04MT21\x78")
    assert offers(sysfs, text) == {NIC: [("CUSTOM_PCI_8086_1889", "remote-VF", 2)]}


def test_a_vf_is_prepared_and_bars_its_pf(sysfs):
    managed = bench(sysfs, {"devname": "ens1", "resource_class": "nic"})
    (handle,) = managed.claim("vm", {"class": "CUSTOM_NIC", "type": "type-VF"})
    assert (handle["kind"], handle["parent"], handle["prepared"]) == ("pci", NIC, True)
    assert managed.capacity({"class": "CUSTOM_NIC", "type": "type-PF"}) == 0
    managed.release("vm")
    assert managed.capacity({"class": "CUSTOM_NIC", "type": "type-PF"}) == 1


def test_an_open_pf_is_occupied(sysfs):
    (Kernel(sysfs).folder(NIC) / "driver").unlink()
    Kernel(sysfs).bind(NIC, "vfio-pci")
    sysfs.write(f"bus/pci/devices/{NIC}", enable=1)
    (nic,) = look(sysfs, specs({"product_id": "1592"})).host.devices
    assert (nic.offers[0].type, nic.offers[0].occupied) == ("type-PF", (0,))


@pytest.mark.parametrize("product", ["1eb8", "1889"])
def test_a_device_that_is_not_managed_keeps_its_driver(sysfs, product):
    managed = bench(sysfs, {"product_id": product, "resource_class": "pgpu", "managed": "no"})
    with pytest.raises(InUse, match=r"nova\.conf:2 says that it is not `managed`"):
        managed.claim("vm", {"class": "PGPU"})
    assert managed.hands.changes == []


def test_one_time_use_holds_a_device_back(sysfs):
    entry = {"product_id": "1eb8", "resource_class": "pgpu", "one_time_use": True}
    assert "manage: true" in look(sysfs, specs(entry)).host.devices[0].offers[0].barred
    managed = bench(sysfs, entry)
    managed.claim("vm", {"class": "PGPU", "traits": ["HW_PCI_ONE_TIME_USE"]})
    with pytest.raises(DeviceFault, match="--skip-cleaning"):
        managed.release("vm")
    assert (managed.hands.folder(T4) / "driver").readlink().name == "nouveau"


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("{% if cards %}\n" + CLEAN + "{% endif %}", 1),
        ("[pci]\n{%- for card in cards %}\ndevice_spec = {}\n{% endfor %}", 2),
        ("[pci]\ndevice_spec = [\n  {% for card in cards %}\n  {}]", 3),
        ("[pci]\ndevice_spec = {{ cards | to_json }}", 2),
        ('[pci]\ndevice_spec = {"devname": "ens{{port}}"}', 2),
        ("[pci]\n{# Filled in for each host. #}", 2),
        ("[pci]\n{{ more_lines }}", 2),
        ("[mdev_{{ type }}]\nmax_instances = 1", 1),
        ("[DEFAULT]\nmy_ip = {{ 'api' | kolla_address }}", 2),
        ("[DEFAULT]\r\ntransport_url = rabbit://nova:s3cret@{{ queue }}/", 2),
        ("root: nova\nname: {{ inventory_hostname }}", 2),
    ],
)
def test_a_jinja_template_is_called_one(sysfs, text, line):
    with pytest.raises(BadInput, match=rf"^nova\.conf:{line}: is a Jinja template. Give the file") as refusal:
        config(sysfs, text)
    assert "s3cret" not in refusal.value.detail


@pytest.mark.parametrize("key", ["devices_from", "exclude_from"])
@pytest.mark.parametrize("text", ["[pci]\n{% include 'cards' %}", "{% include 'cards' %}"])
def test_a_template_that_a_config_names_is_called_one(sysfs, tmp_path, key, text):
    (tmp_path / "nova.conf").write_text(text)
    with pytest.raises(BadInput, match=r"nova\.conf:\d: is a Jinja template"):
        config(sysfs, f"{key}: nova.conf", "agent.yaml")


@pytest.mark.parametrize(
    "line",
    [
        'logging_default_format_string = {"at": "%(asctime)s", "log": {"text": "%(message)s"}}',
        'logging_context_format_string = {{"at": "%(asctime)s"}} {%(request_id)s} {{message}}',
        "instance_name_template = {%08x}",
        "password = a{{b}}c{%if%}{#d#}",
        "# {{ ansible_managed }}",
        'vendor_data = {"a": {"b": {}}}',
    ],
)
def test_braces_do_not_make_a_template(sysfs, line):
    assert offers(sysfs, CLEAN.replace("[pci]", f"{line}\n[pci]")) == offers(sysfs, CLEAN)
