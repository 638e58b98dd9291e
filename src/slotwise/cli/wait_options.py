"""Declares and carries out `--wait` and `--timeout`, for the commands that return a claim."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from cyclopts import Parameter

from slotwise.cli.options import ConnectionOptions
from slotwise.cli.output.phrases import command_for
from slotwise.model.claims import Claim
from slotwise.model.errors import BadInput, NotReady

if TYPE_CHECKING:
    from slotwise.client.client import Client


@Parameter(name="*", group="Waiting")
@dataclass(frozen=True, kw_only=True)
class WaitOptions:
    wait: bool = False
    """Return only once it has its devices, and they are prepared."""
    timeout: str | None = None
    """Stop waiting after this time, such as 90s or 10m, and exit with 1. The claim stays."""

    def timeout_seconds(self) -> int | None:
        """Read the timeout. Commands do so first, so that a bad one changes nothing."""
        if self.timeout is None:
            return None
        from slotwise.formats.fields import Field
        from slotwise.formats.times import read_duration

        if not self.wait:
            raise BadInput("--timeout limits --wait, which is not given. Add --wait, or leave --timeout out.")
        return read_duration(Field(self.timeout, "--timeout"))


def wait_for_claim(
    client: "Client", name: str, timeout_seconds: int | None, server: ConnectionOptions
) -> Claim:
    """Wait as `Client.wait` does. When the time is up, the error also says what can be done next."""
    from slotwise.client.errors import WaitTimedOut

    try:
        return client.wait(name, timeout=timeout_seconds)
    except WaitTimedOut as error:
        claim, url_option = error.claim, server.as_words()
        choices = [f"go on waiting with `{command_for(claim, 'show', '--wait', *url_option)}`"]
        if claim.destinations:
            choices.append(f"give up the move with `{command_for(claim, 'move', '--revert', *url_option)}`")
        release = f"release the whole claim with `{command_for(claim, 'release', *url_option)}`"
        raise NotReady(f"{error.detail} It is still there: {', '.join(choices)}, or {release}.") from None
