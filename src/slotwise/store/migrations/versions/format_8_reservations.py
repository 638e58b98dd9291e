"""Reservations and maintenance windows.

Also, a waiting claim may now have booked a start. An older server would give that room away, so it must stop.
"""

import sqlalchemy as sa
from alembic import op

revision = "8"
down_revision = "7"


def upgrade() -> None:
    op.create_table(
        "reservations",
        sa.Column("uuid", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("project", "name", "body")),
        sa.UniqueConstraint("project", "name", name="one_reservation_for_a_name"),
    )
    op.create_table(
        "windows", sa.Column("uuid", sa.Text, primary_key=True), sa.Column("body", sa.Text, nullable=False)
    )
