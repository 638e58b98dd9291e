"""This build beside an earlier one, on the fleet of `benchmarks.serving`.

The two servers take turns, so that a machine whose speed drifts favours neither. Give the folder of a
checkout of the earlier commit, in which `make test` has set up the environment.
"""

import argparse
import random
import statistics
import subprocess
import sys
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import uvloop

from benchmarks import fleets, serving
from benchmarks.decisions import UNFILTERED
from tests.support.paths import CHECKOUT

RESTARTS, ROUNDS, CALLS, REFUSALS = 3, 8, 400, 20


class Build:
    """One build's server, on a ledger that the same build has filled."""

    def __init__(self, checkout, python, home, hosts):
        home.mkdir()
        self._home, self._db, self._command = home, home / "large.db", [python, "-m", "slotwise"]
        self._hosts, self._running, self._new_claims = hosts, ExitStack(), serving.new_claims("new")
        fill = f"from benchmarks.serving import fill; print(len(fill({str(self._db)!r}, {hosts})))"
        claim_count = int(subprocess.check_output([python, "-c", fill], cwd=checkout))
        self._to_release = iter(random.Random(1).sample(range(claim_count), ROUNDS * CALLS))

    def close(self):
        self._running.close()

    def restart(self):
        self.close()
        self.server = self._running.enter_context(serving.serving(self._home, self._db, self._command))
        self._call(islice(self._new_claims, 1), 201)
        cpu_seconds = self.server.cpu_seconds()
        self.server.wait_until_idle()
        return cpu_seconds

    def claim(self):
        return self._call(list(islice(self._new_claims, CALLS)), 201).cpu_seconds / CALLS

    def release(self):
        calls = [("DELETE", f"/v1/claims/old-{number}") for number in islice(self._to_release, CALLS)]
        return self._call(calls, 204).cpu_seconds / CALLS

    def refusal(self, request):
        return self._call([("PUT", "/v1/claims/none", request)] * REFUSALS, 409, 1).cpu_seconds / REFUSALS

    def wait_beside_a_gang(self):
        _, waits = uvloop.run(serving.gang_among_claims(self.server, self._hosts, self._new_claims))
        return max(waits)

    def _call(self, calls, status, clients=serving.CLIENTS):
        done = uvloop.run(self.server.run(calls, clients))
        assert done.statuses.keys() == {status}, done.statuses
        return done


def compare(name, builds, measure, rounds):
    figures = {build: [] for build in builds}
    for number in range(rounds):
        for build in builds[:: -1 if number % 2 else 1]:
            figures[build].append(measure(build))
    earlier, now = map(statistics.median, figures.values())
    print(f"| {name} | {earlier:.3g} | {now:.3g} | {earlier / now:.1f}x |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--hosts", type=int, default=fleets.SIZES[-1])
    options = parser.parse_args()
    earlier = options.checkout.resolve()
    with TemporaryDirectory() as folder, ExitStack() as stack:
        builds = [
            Build(earlier, earlier / ".venv/bin/python", Path(folder, "earlier"), options.hosts),
            Build(CHECKOUT, sys.executable, Path(folder, "now"), options.hosts),
        ]
        for build in builds:
            stack.callback(build.close)
            build.restart()  # The first start has no snapshot.
        print("| Measure | Earlier | Now | Ratio |\n|---|--:|--:|--:|")
        compare("From a restart to the first claim, s of CPU", builds, Build.restart, RESTARTS)
        compare("Memory after a restart, MiB", builds, lambda build: build.server.peak_mib(), 1)
        compare("A claim, ms of CPU", builds, lambda build: 1000 * build.claim(), ROUNDS)
        compare("A release, ms of CPU", builds, lambda build: 1000 * build.release(), ROUNDS)
        for name, request in UNFILTERED.items():
            label = f"A {name}, ms of CPU"
            compare(label, builds, lambda build, request=request: 1000 * build.refusal(request), 3)
        label = "Small claims' worst wait beside a gang, ms"
        compare(label, builds, lambda build: 1000 * build.wait_beside_a_gang(), 5)
        compare("Memory at the end, MiB", builds, lambda build: build.server.peak_mib(), 1)


if __name__ == "__main__":
    main()
