import shlex
import time

import pytest

from slotwise.cli.main import run
from tests.support.paths import CHECKOUT

EXAMPLES = CHECKOUT / "examples"


@pytest.fixture
def slotwise(client, server, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("SLOTWISE_URL", server.url)
    monkeypatch.setenv("SLOTWISE_TOKEN", server.token)
    monkeypatch.chdir(tmp_path)

    def command(line, expect=0):
        code = run(shlex.split(line.format(examples=shlex.quote(str(EXAMPLES)))))
        printed = capsys.readouterr()
        assert code == expect, printed
        return printed.out + (printed.err if "--json" not in line else "")

    return command


@pytest.fixture
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()
