"""A managed machine and a ledger in memory, with the agent's real rounds taken one at a time."""

from slotwise.agent.config import read_config
from slotwise.agent.journal import Journal
from slotwise.agent.step_execution import run_step
from slotwise.agent.survey_and_plan import observe_machine
from slotwise.formats.fields import Field
from slotwise.formats.syntax import parse_file
from slotwise.ledger.agent_progress import record_progress
from slotwise.model.orders import Progress
from slotwise.views.orders import orders_of
from tests.support.memory import Memory


class Rounds:
    """`make_hands` takes the journal's notes, and what to call before each change."""

    def __init__(self, root, folder, config, make_hands):
        self.root, self.folder, self.make_hands, self.ledger = root, folder, make_hands, Memory()
        self.config = read_config(Field(parse_file(f"name: box\nmanage: true\n{config}".encode(), "c"), "c"))
        self.journal = Journal(folder, "first boot")
        self.run()
        self.run()

    def restart(self, boot="first boot"):
        self.journal.close()
        self.journal = Journal(self.folder, boot)

    def run(self):
        """Returns the outcomes."""
        orders = orders_of(self.ledger.fleet, "box")
        self.journal.note_unknown_tenants(orders)
        seen = observe_machine(self.root, self.config, orders, self.journal)
        self.warnings = seen.warnings
        self.journal.replace_entries(seen.journal_entries, seen.plan.entries)
        outcomes = list(seen.plan.outcomes)
        for step in seen.plan.steps:
            key = step.entry.order.unit.key
            hands = self.make_hands(
                self.journal.notes, lambda _, key=key: self.journal.advance_stage(key, "touched")
            )
            outcomes.append(run_step(step, seen.kinds[step.entry.kind], self.journal, hands, is_offered=True))
        self.ledger.add(seen.host)
        progress = Progress(orders_of(self.ledger.fleet, "box").version, tuple(outcomes))
        self.ledger.enact(record_progress(self.ledger.fleet, "box", progress))
        return outcomes

    def claim(self, name, attach="vm", count=1, **network):
        need = {"class": "SRIOV_NET_VF", "count": count, "network": network}
        self.ledger.claim({"needs": {"nic": need}, "attach": attach}, name)
        self.run()
        return self.ledger.show(name)

    def release(self, name):
        self.ledger.release(name)
        assert [outcome for outcome in self.run() if outcome.result != "done"] == []
        assert not self.ledger.fleet.cleanups
