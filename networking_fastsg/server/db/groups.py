"""The tables for what we add to a security group."""

from typing import Any

import sqlalchemy as sa
from neutron_lib.db import constants as db_const
from neutron_lib.db import model_base
from sqlalchemy import orm

from networking_fastsg.model.previous_release import is_in_ranks
from networking_fastsg.model.ranks import Rank
from networking_fastsg.server.compat import models


def _word(default: str, index: bool = False) -> orm.MappedColumn[str]:
    return orm.mapped_column(
        sa.String(16), nullable=False, default=default, server_default=default, index=index
    )


class GroupSettings(model_base.BASEV2):
    """A group without a row is a tenant group, so existing groups need no migration.

    Write it through the ORM only: changes are captured when the session flushes.
    """

    __tablename__ = "fastsg_security_groups"
    # Hosts would take a ranked group for a plain allow if its scope were in the wrong column.
    __table_args__ = (
        sa.CheckConstraint(
            "(provider_priority IS NULL AND provider_mode = 'enforce' AND ranked_scope = 'none')"
            " OR (provider_class = 'provider' AND provider_scope = 'none')",
            name="ck_fastsg_security_groups_ranked",
        ),
        model_base.BASEV2.__table_args__,
    )

    security_group_id: orm.Mapped[str] = orm.mapped_column(
        sa.String(db_const.UUID_FIELD_SIZE),
        sa.ForeignKey("securitygroups.id", ondelete="CASCADE"),
        primary_key=True,
    )
    provider_class: orm.Mapped[str] = orm.mapped_column(sa.String(16), nullable=False)
    provider_scope: orm.Mapped[str] = _word("none", index=True)
    # One of the two columns has the scope: see `model.previous_release`. Use `scope_of`, `SCOPE`
    # and `store_scope`, which hide that.
    ranked_scope: orm.Mapped[str] = _word("none", index=True)
    provider_action: orm.Mapped[str] = _word("allow")
    provider_priority: orm.Mapped[int | None] = orm.mapped_column(sa.Integer())
    provider_mode: orm.Mapped[str] = _word("enforce")
    # This is the action that the group had when it was marked as part of a quarantine, so that no
    # change of action makes an exception of a deny. It is "none" if unmarked, and null if nobody
    # has said.
    quarantine_action: orm.Mapped[str | None] = orm.mapped_column(sa.String(16))
    servers: orm.Mapped[list["ScopedServer"]] = orm.relationship(
        lazy="selectin", cascade="all, delete-orphan"
    )
    ports: orm.Mapped[list["ScopedPort"]] = orm.relationship(
        lazy="selectin", cascade="all, delete-orphan"
    )
    exempt_projects: orm.Mapped[list["ExemptProject"]] = orm.relationship(
        lazy="selectin", cascade="all, delete-orphan"
    )

    # Both backrefs are joined, so that a group or a rule brings its class in its own query.
    security_group = orm.relationship(
        models.SecurityGroup,
        load_on_pending=True,
        backref=orm.backref(
            "fastsg_settings", lazy="joined", uselist=False, cascade="all, delete-orphan"
        ),
    )
    rules = orm.relationship(
        models.SecurityGroupRule,
        primaryjoin="foreign(SecurityGroupRule.security_group_id)"
        " == GroupSettings.security_group_id",
        viewonly=True,
        backref=orm.backref("fastsg_settings", lazy="joined", viewonly=True),
    )

    revises_on_change = ("security_group",)

    def store_scope(self, scope: str, rank: Rank) -> None:
        columns = ("none", scope) if is_in_ranks(scope, rank) else (scope, "none")
        self.provider_scope, self.ranked_scope = columns


class ExemptProject(model_base.BASEV2):
    """A project whose ports a group's scope leaves out. Write it through the ORM only."""

    __tablename__ = "fastsg_exempt_projects"

    security_group_id: orm.Mapped[str] = orm.mapped_column(
        sa.String(db_const.UUID_FIELD_SIZE),
        sa.ForeignKey("fastsg_security_groups.security_group_id", ondelete="CASCADE"),
        primary_key=True,
    )
    project_id: orm.Mapped[str] = orm.mapped_column(
        sa.String(db_const.PROJECT_ID_FIELD_SIZE), primary_key=True
    )


class ScopedPort(model_base.BASEV2):
    """A port on a group's list. Write it through the ORM only."""

    __tablename__ = "fastsg_scoped_ports"

    security_group_id: orm.Mapped[str] = orm.mapped_column(
        sa.String(db_const.UUID_FIELD_SIZE),
        sa.ForeignKey("fastsg_security_groups.security_group_id", ondelete="CASCADE"),
        primary_key=True,
    )
    port_id: orm.Mapped[str] = orm.mapped_column(
        sa.String(db_const.UUID_FIELD_SIZE),
        sa.ForeignKey("ports.id", ondelete="CASCADE"),
        primary_key=True,
        index=True,
    )


class ScopedServer(model_base.BASEV2):
    """A server on a quarantine's list, by its ports' `device_id`. Write it through the ORM only."""

    __tablename__ = "fastsg_scoped_servers"

    security_group_id: orm.Mapped[str] = orm.mapped_column(
        sa.String(db_const.UUID_FIELD_SIZE),
        sa.ForeignKey("fastsg_security_groups.security_group_id", ondelete="CASCADE"),
        primary_key=True,
    )
    server_id: orm.Mapped[str] = orm.mapped_column(sa.String(64), primary_key=True, index=True)


_settings = GroupSettings.__table__

# This is a group's scope as the API shows it.
SCOPE = sa.func.coalesce(
    sa.func.nullif(_settings.c.ranked_scope, "none"), _settings.c.provider_scope
)
IS_RANKED = _settings.c.provider_priority.is_not(None) | (_settings.c.provider_mode != "enforce")
# The mark counts only while the group has the action that it was marked with, and no wider scope.
IS_QUARANTINE = (
    (sa.func.coalesce(_settings.c.quarantine_action, "") == _settings.c.provider_action)
    & _settings.c.provider_priority.is_not(None)
    & SCOPE.in_(["ports", "none"])
)
# This is true if the group has a scope, and is ranked or has a list of ports.
HAS_RANKED_SCOPE = _settings.c.ranked_scope != "none"
HAS_LIST = _settings.c.ranked_scope == "ports"


def scope_of(row: Any) -> str:
    return str(row.provider_scope if row.ranked_scope == "none" else row.ranked_scope)
