"""A real agent in the test's own process, since its hands only play the kernel."""

import threading
from contextlib import closing, contextmanager

from slotwise.agent.loop import Agent
from slotwise.agent.order_sources import LedgerSource
from slotwise.client.agent_client import AgentClient


@contextmanager
def running_agent(owner, hands, config, monkeypatch):
    stop = threading.Event()
    monkeypatch.setenv("XDG_STATE_HOME", str(hands.root))
    with closing(AgentClient(owner.url, owner.token)) as link:
        thread = threading.Thread(
            target=Agent(hands.root, lambda: config, LedgerSource(link)).run, args=(1, stop)
        )
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
