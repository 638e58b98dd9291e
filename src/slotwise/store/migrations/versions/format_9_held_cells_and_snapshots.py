"""A device's held cells become bits in a row or a few, in place of a row each. Snapshots get a table."""

import sqlalchemy as sa
from alembic import op

revision = "9"
down_revision = "8"


def upgrade() -> None:
    op.create_table(
        "held_cells",
        sa.Column("device", sa.Text, primary_key=True),
        sa.Column("word", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("mode", sa.Text, nullable=False),
        sa.Column("bits", sa.BigInteger, nullable=False),
        sa.ForeignKeyConstraint(["device"], ["providers.uuid"], name="a_held_device_remains"),
        sqlite_with_rowid=False,
    )
    # Every device in use has a first word, even if none of those cells is held.
    op.execute(
        """
        INSERT INTO held_cells (device, word, mode, bits)
        SELECT device, word, mode, sum(bits) FROM (
            SELECT device, cell / 63 AS word, mode, CAST(1 AS BIGINT) << (cell - cell / 63 * 63) AS bits
            FROM cells
            UNION ALL SELECT device, 0, mode, 0 FROM cells
        ) AS parts
        GROUP BY device, word, mode
        """
    )
    op.drop_table("cells")
    op.drop_table("modes")
    op.create_table(
        "snapshots",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
