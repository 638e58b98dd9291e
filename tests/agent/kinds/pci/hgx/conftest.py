import pytest

from tests.support.nvidia_daemons import nvidia_host


@pytest.fixture
def host(monkeypatch):
    with nvidia_host(monkeypatch) as host:
        yield host
