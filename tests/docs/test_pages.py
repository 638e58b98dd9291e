"""Every code block of the README and the docs is run against a real server, or else parsed."""

import pytest

from tests.docs.blocks import PARSED, PARSED_PAGES, RUN, TUTORIAL
from tests.docs.parsing import parse
from tests.docs.running import run_blocks
from tests.support.example import UP, assert_start_up, running_example
from tests.support.markdown import PAGES
from tests.support.paths import CHECKOUT


@pytest.fixture
def start_up(user, at_home, monkeypatch):
    """Put this process where a newcomer is after `make run`, and yield what that printed."""
    (user.home / "examples").symlink_to(CHECKOUT / "examples")
    with running_example(user, [*user.command, *UP], user.home) as printed:
        # If this server stopped, commands would otherwise turn to one on the default port.
        monkeypatch.setenv("SLOTWISE_URL", user.url)
        yield printed


@pytest.mark.parametrize("page", sorted({block.page for block in RUN} - {TUTORIAL}))
@pytest.mark.slow
def test_a_page_runs_as_written_after_make_run(page, start_up, user):
    assert_start_up(start_up, user.url)
    run_blocks([block for block in RUN if block.page == page], start_up)


@pytest.mark.parametrize("block", PARSED, ids=str)
def test_a_block_that_cannot_run_here_parses(block):
    parse(block)


def test_each_page_that_is_only_parsed_exists():
    assert set(PAGES) >= PARSED_PAGES
