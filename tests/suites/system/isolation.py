"""Runs real daemons and launchers where they can reach nothing but their own loopback."""

import subprocess

_UNSHARE = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]


def run_isolated(script, folder):
    """Run a shell script in new namespaces, and return its output. All that it starts ends with it."""
    done = subprocess.run(
        [*_UNSHARE, "bash", "-euc", f"ip link set lo up\n{script}"],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
