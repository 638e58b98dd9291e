"""The two formats of the log."""

import json
import re
import subprocess
import sys

PROGRAM = """
import sys, structlog
from slotwise.cli.logs import log_to_stderr
from slotwise.server.log_fields import add_log_field

log_to_stderr(sys.argv[1])
add_log_field("request_id", "r1")
structlog.get_logger().info("request", status=200, path="/a b\\nforged")
try:
    1 / 0
except ZeroDivisionError:
    structlog.get_logger().exception("failed")
"""


def log_lines(log_format):
    """Logging is set up once for a whole process, so it gets a process of its own."""
    command = [sys.executable, "-c", PROGRAM, log_format]
    return subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()


def test_text_has_one_line_for_an_entry_and_a_plain_traceback():
    request, failure, *traceback = log_lines("text")
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", request[:19])
    assert request[19:] == r" [info     ] request path='/a b\nforged' request_id=r1 status=200"
    assert failure[19:] == " [error    ] failed request_id=r1"
    assert traceback[0] == "Traceback (most recent call last):"


def test_json_has_one_object_for_an_entry():
    request, failure = map(json.loads, log_lines("json"))
    assert request.pop("timestamp").endswith("Z")
    fields = {"status": 200, "path": "/a b\nforged", "request_id": "r1"}
    assert request == {"event": "request", "level": "info", **fields}
    assert failure["exception"].endswith("ZeroDivisionError: division by zero")
