from slotwise.agent.config import read_config
from slotwise.agent.survey import survey_machine
from slotwise.formats.fields import Field
from slotwise.hardware.processor import read_processor_attributes
from tests.support.sysfs import Sysfs


def test_a_copied_tree_shows_its_own_processor_and_not_this_machines(tmp_path):
    assert read_processor_attributes(tmp_path) == {}
    (tmp_path / "proc/sys/kernel").mkdir(parents=True)
    (tmp_path / "proc/sys/kernel/arch").write_text("x86_64\n")
    (tmp_path / "proc/cpuinfo").write_text("processor\t: 0\nvendor_id\t: AuthenticAMD\ncpu family\t: 25\n")
    assert read_processor_attributes(tmp_path) == {"architecture": "x86_64", "cpu_vendor": "AuthenticAMD"}


def test_the_agent_reports_them_as_attributes_of_the_host(tmp_path):
    Sysfs(tmp_path)
    (tmp_path / "proc/sys/kernel").mkdir(parents=True)
    (tmp_path / "proc/sys/kernel/arch").write_text("aarch64\n")
    host = survey_machine(tmp_path, read_config(Field({"name": "h"}, "config"))).host
    assert host.attributes == {"architecture": "aarch64"}
