import pytest

from tests.suites.hardware.served.bench import Bench


@pytest.fixture(scope="package")
def running(tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("bench"))
    bench.start()
    yield bench
    bench.close()
