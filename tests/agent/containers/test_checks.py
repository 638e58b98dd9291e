from slotwise.agent.containers.checks import check_containers
from tests.support.bench import Bench, Kernel, add_nodes
from tests.support.containers import install_toolkit
from tests.support.sysfs import Sysfs

GPU = "declared: [{id: gpu, class: PGPU, device_nodes: [/dev/nvidia0, /dev/nvidiactl]}]"


def test_the_doctor_asks_for_the_toolkit_only_where_an_nvidia_gpu_is_offered(tmp_path):
    def verdicts(config):
        return [check.verdict for check in check_containers(tmp_path, Bench(kernel, config).seen)]

    kernel = Kernel(Sysfs(tmp_path))
    add_nodes(tmp_path, "/dev/nvidia0", "/dev/nvidiactl")
    assert (verdicts("{}"), verdicts(GPU)) == ([], ["warning"])
    install_toolkit(tmp_path)
    assert verdicts(GPU) == ["ok"]
