"""The periods of usage that have ended. Each claim's open period begins with this migration.

Also, requests may now have labels. An older server would drop those, and count no usage, so it must stop.
"""

import time

import sqlalchemy as sa
from alembic import op

revision = "7"
down_revision = "6"


def upgrade() -> None:
    op.create_table(
        "usage",
        sa.Column("ended", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("revision", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("started", sa.BigInteger, nullable=False),
        *(
            sa.Column(name, sa.Text, nullable=False)
            for name in ("project", "claim", "uuid", "labels", "units")
        ),
        sqlite_with_rowid=False,
    )
    op.add_column("head", sa.Column("usage_since", sa.BigInteger))
    now_ms = time.time_ns() // 1_000_000
    head = sa.table("head", sa.column("revision", sa.BigInteger), sa.column("usage_since", sa.BigInteger))
    op.execute(sa.update(head).where(head.c.revision > 0).values(usage_since=now_ms))
    # A body is a JSON object, so the new field can take the place of its opening brace.
    consumers = sa.table("consumers", sa.column("body", sa.Text))
    opening = sa.literal(f'{{"usage_since":{now_ms},', sa.Text)
    op.execute(sa.update(consumers).values(body=opening + sa.func.substr(consumers.c.body, 2, type_=sa.Text)))
