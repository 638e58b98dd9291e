import pytest

from slotwise import BadInput
from slotwise.formats.environment_files import read_environment_file


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_is_read_as_systemd_reads_it(encoding, newline):
    lines = [
        "URL=https://a:1,https://b:1 ",
        "# OLD=1",
        "; OLDER=2",
        "",
        ' FILE = "/my ca.pem"',
        "RAW=a b#$HOME",
    ]
    assert read_environment_file(newline.join(lines).encode(encoding), "agent.env") == {
        "URL": "https://a:1,https://b:1",
        "FILE": "/my ca.pem",
        "RAW": "a b#$HOME",
    }


def test_an_open_quote_is_named_without_its_value():
    with pytest.raises(BadInput, match=r"agent\.env:2: TOKEN has an open quote") as error:
        read_environment_file(b"\nTOKEN='hunter2\n", "agent.env")
    assert "hunter2" not in error.value.detail
