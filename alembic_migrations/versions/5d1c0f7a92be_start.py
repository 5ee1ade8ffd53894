"""Start the history that the expand and contract branches share."""

revision = "5d1c0f7a92be"
down_revision = None


def upgrade() -> None:
    """Nothing to do."""
