"""The fleet's levels.

Also, requests may now have segments, ratios, rails and spares. An older server would ignore those, so it must
stop.
"""

import sqlalchemy as sa
from alembic import op

revision = "6"
down_revision = "5"


def upgrade() -> None:
    op.create_table(
        "fabrics", sa.Column("name", sa.Text, primary_key=True), sa.Column("body", sa.Text, nullable=False)
    )
