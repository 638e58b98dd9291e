"""After random histories, every view agrees with a recount."""

import random

import pytest

from tests.views import api_views, console_views
from tests.views.histories import STEPS, History, seeds
from tests.views.recount import Recount
from tests.views.server import serving
from tests.views.situations import SITUATIONS, situations_in


@pytest.mark.slow
def test_every_view_agrees_with_a_recount():
    unreached = {*SITUATIONS, *STEPS}
    for seed in seeds(4, unreached):
        with serving() as server:
            history, rng = History(server, seed), random.Random(seed)
            for look, facts in enumerate(history.looks(5)):
                recount = Recount(facts)
                for view in (*api_views.VIEWS, *console_views.VIEWS):
                    for what, shown, true in view(server, recount, rng):
                        assert shown == true, f"seed {seed}, look {look}: {what}"
                unreached -= {*situations_in(recount), *history.done}
