"""What we add to a security group."""

import sqlalchemy as sa
from neutron_lib.db import constants as db_const
from neutron_lib.db import model_base
from sqlalchemy import orm

from networking_fastsg.server.compat import models


class GroupSettings(model_base.BASEV2):
    """A group without a row is a tenant group, so existing groups need no migration.

    Write it through the ORM only: changes are captured when the session flushes.
    """

    __tablename__ = "fastsg_security_groups"

    security_group_id: orm.Mapped[str] = orm.mapped_column(
        sa.String(db_const.UUID_FIELD_SIZE),
        sa.ForeignKey("securitygroups.id", ondelete="CASCADE"),
        primary_key=True,
    )
    provider_class: orm.Mapped[str] = orm.mapped_column(sa.String(16), nullable=False)
    provider_scope: orm.Mapped[str] = orm.mapped_column(
        sa.String(16), nullable=False, default="none", server_default="none", index=True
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
