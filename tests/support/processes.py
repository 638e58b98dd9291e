"""Real `slotwise` processes, each with a state folder of its own."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

INSTALLED = [sys.executable, "-m", "slotwise"]


def eventually(probe, seconds=30, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return found


class User:
    """Someone at a shell, with an empty home."""

    def __init__(self, home: Path, command=INSTALLED):
        self.home, self.command = home, command
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith(("SLOTWISE_", "XDG_"))}
        self.environment["HOME"] = str(home)
        self.environment["XDG_STATE_HOME"] = str(home / ".local/state")  # or root's agent would use /var/lib
        self.state = home / ".local/state/slotwise"

    def run(self, *words, expect=0):
        done = subprocess.run(
            [*self.command, *map(str, words)],
            env=self.environment,
            cwd=self.home,
            capture_output=True,
            text=True,
        )
        assert done.returncode == expect, done.stdout + done.stderr
        return done.stdout

    @contextmanager
    def running(self, *words, until, seconds=30):
        """Yields the process once its output, kept in `log`, matches `until`."""
        log = self.home / f"{words[0]}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [*self.command, *map(str, words)],
                env=self.environment,
                cwd=self.home,
                stdout=output,
                stderr=output,
            )
        try:
            eventually(lambda: re.search(until, log.read_text()) or process.poll() is not None, seconds)
            assert process.poll() is None, log.read_text()
            process.log = log
            yield process
        finally:
            process.kill()
            process.wait()

    def serving(self, listen="127.0.0.1:0"):
        return self.running("serve", "--listen", listen, until="serving")

    @contextmanager
    def serving_placement(self):
        """With the placement.conf in the home. Yields the URL of Placement's own port."""
        ports = ("--listen", "127.0.0.1:0", "--placement-listen", "127.0.0.1:0")
        with self.running(
            "serve", *ports, "--placement-config", "placement.conf", until="serving.*\n"
        ) as process:
            yield re.search(r"placement=(\S+)", process.log.read_text())[1]

    @property
    def url(self):
        return (self.state / "url").read_text().strip()

    @property
    def token(self):
        return (self.state / "token").read_text().strip()
