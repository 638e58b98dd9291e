"""The newest revision for which each run of a server has issued a bookmark.

Also, claims may now hold dedicated cores and have network settings. An older server would ignore both, so it
must stop.
"""

import sqlalchemy as sa
from alembic import op

revision = "5"
down_revision = "4"


def upgrade() -> None:
    op.create_table(
        "bookmarks",
        sa.Column("issuer", sa.Text, primary_key=True),
        sa.Column("revision", sa.BigInteger, nullable=False),
    )
