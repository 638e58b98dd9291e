"""The long-lived parts of a server that request handlers use."""

from typing import NamedTuple

from slotwise.server.authentication import TokenAuthenticator
from slotwise.server.background.outage_check import OutageCheck
from slotwise.server.background.watchdog import Watchdog
from slotwise.server.bookmarks import Bookmarks
from slotwise.server.database_reader import DatabaseReader
from slotwise.server.event_followers import EventFollowers
from slotwise.server.metrics import Metrics
from slotwise.server.usage_reader import UsageReader
from slotwise.server.write_path import Ledger


class Services(NamedTuple):
    ledger: Ledger
    callers: TokenAuthenticator
    watchdog: Watchdog
    archive: DatabaseReader
    usage: UsageReader
    metrics: Metrics
    followers: EventFollowers
    bookmarks: Bookmarks
    outage_check: OutageCheck
