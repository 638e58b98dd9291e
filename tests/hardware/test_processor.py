from slotwise.hardware.processor import read_processor_attributes


def test_a_copied_tree_shows_its_own_processor_and_not_this_machines(tmp_path):
    assert read_processor_attributes(tmp_path) == {}
    (tmp_path / "proc/sys/kernel").mkdir(parents=True)
    (tmp_path / "proc/sys/kernel/arch").write_text("x86_64\n")
    (tmp_path / "proc/cpuinfo").write_text("processor\t: 0\nvendor_id\t: AuthenticAMD\ncpu family\t: 25\n")
    assert read_processor_attributes(tmp_path) == {"architecture": "x86_64", "cpu_vendor": "AuthenticAMD"}
