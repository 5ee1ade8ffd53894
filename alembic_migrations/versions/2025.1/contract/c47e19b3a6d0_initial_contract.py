"""Start the contract branch."""

revision = "c47e19b3a6d0"
down_revision = "5d1c0f7a92be"
branch_labels = ("contract",)


def upgrade() -> None:
    """Nothing to do, but ``neutron-db-manage`` needs the branch to have a head."""
