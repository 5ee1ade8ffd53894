"""Extends the stock ``security group create``, ``set`` and ``rule list``, and ``port show``."""

import argparse
from typing import Any

from cliff import hooks
from osc_lib.cli import format_columns

from networking_fastsg.cli import projects
from networking_fastsg.client import api
from networking_fastsg.model.ids import folded

_PLAIN_OPTIONS = (
    "provider_class",
    "provider_scope",
    "provider_action",
    "provider_priority",
    "provider_mode",
)
_PORT_ATTRIBUTES = ("provider_priority_groups", "provider_security_groups")


class CreateOptions(hooks.CommandHook):
    def get_parser(self, parser: Any) -> Any:
        parser.add_argument(
            "--provider-class",
            choices=api.CLASSES,
            help="Whether this is a tenant's group or the provider's (admin only)",
        )
        parser.add_argument(
            "--provider-scope",
            choices=api.SCOPES,
            help="Apply this provider group to every port of its project or of the cloud, "
            "or to its list of ports (admin only)",
        )
        parser.add_argument(
            "--provider-exempt-project",
            metavar="<project>",
            action="append",
            dest="provider_exempt_projects",
            help="Leave this project (name or ID) out of the scope (repeat for several)",
        )
        parser.add_argument(
            "--provider-action",
            choices=api.ACTIONS,
            help="What a match of this provider group does; deny and pass need a priority",
        )
        parser.add_argument(
            "--provider-priority",
            metavar="<0-1000>",
            help="Evaluate this provider group before a port's own groups, lowest number first",
        )
        parser.add_argument(
            "--provider-mode",
            choices=api.MODES,
            help="In audit mode a group changes no verdict, and hosts count what it matches",
        )
        parser.add_argument(
            "--provider-port",
            metavar="<port>",
            action="append",
            default=[],
            dest="provider_ports",
            help="Put this port (name or ID) on the list of the scope 'ports' (repeat for several)",
        )
        return parser

    def get_epilog(self) -> str | None:
        return None

    def before(self, parsed_args: argparse.Namespace) -> argparse.Namespace:
        """The stock commands send extra properties in their one request."""
        properties = [
            {"name": name, "value": value}
            for name in _PLAIN_OPTIONS
            if (value := getattr(parsed_args, name))
        ]
        if (exempt := self._exempt_projects(parsed_args)) is not None:
            value = ";".join(exempt)
            properties.append({"name": "provider_exempt_projects", "type": "list", "value": value})
        properties += self._other_properties(parsed_args)
        if properties:
            parsed_args.extra_properties = [*(parsed_args.extra_properties or ()), *properties]
        return parsed_args

    def after(self, parsed_args: argparse.Namespace, return_code: int) -> int:
        return return_code

    def _exempt_projects(self, parsed_args: argparse.Namespace) -> list[str] | None:
        named = parsed_args.provider_exempt_projects
        return [projects.id_of(self.cmd.app, it) for it in named] if named else None

    def _other_properties(self, parsed_args: argparse.Namespace) -> list[dict[str, str]]:
        ports = parsed_args.provider_ports
        return [self._ports("provider_ports", ports)] if ports else []

    def _ports(self, attribute: str, names: list[str]) -> dict[str, str]:
        network = api.connect(self.cmd.app, api.PRIORITY_EXTENSION)
        ids = (network.find_port(name, ignore_missing=False).id for name in names)
        return {"name": attribute, "type": "list", "value": ";".join(ids)}


class SetOptions(CreateOptions):
    """Lists follow the client's custom: an option adds, and its ``--no-`` form clears first."""

    def get_parser(self, parser: Any) -> Any:
        super().get_parser(parser).add_argument(
            "--no-provider-exempt-project",
            action="store_true",
            help="Clear the exempt projects (with --provider-exempt-project, replace them)",
        )
        parser.add_argument(
            "--no-provider-port",
            action="store_true",
            help="Clear the list of ports (with --provider-port, replace it)",
        )
        parser.add_argument(
            "--remove-provider-port",
            metavar="<port>",
            action="append",
            help="Take this port (name or ID) off the list (repeat for several)",
        )
        parser.add_argument(
            "--no-provider-priority", action="store_true", help="Clear the priority"
        )
        return parser

    def _other_properties(self, parsed_args: argparse.Namespace) -> list[dict[str, str]]:
        properties = []
        if parsed_args.no_provider_port:
            properties.append(self._ports("provider_ports", parsed_args.provider_ports))
        elif parsed_args.provider_ports:
            properties.append(self._ports("provider_ports_add", parsed_args.provider_ports))
        if removed := parsed_args.remove_provider_port:
            properties.append(self._ports("provider_ports_remove", removed))
        if parsed_args.no_provider_priority:
            if parsed_args.provider_priority:
                raise api.Error("Give --provider-priority or its --no- form, not both.")
            # The stock command cannot send a null, so the API takes this for one.
            properties.append({"name": "provider_priority", "value": ""})
        return properties

    def _exempt_projects(self, parsed_args: argparse.Namespace) -> list[str] | None:
        added = super()._exempt_projects(parsed_args)
        if parsed_args.no_provider_exempt_project:
            return added or []
        return added and [*self._stored_exempt_projects(parsed_args.group), *added]

    def _stored_exempt_projects(self, name_or_id: str) -> list[str]:
        network = api.connect(self.cmd.app, api.SCOPE_EXTENSION)
        group_id = network.find_security_group(name_or_id, ignore_missing=False).id
        group = api.group(network, group_id)
        if "provider_exempt_projects" not in group:
            raise api.Error("Only an admin may see and change exempt projects.")
        return list(group["provider_exempt_projects"])


class _AddsToOutput(hooks.CommandHook):
    """For a command that shows or lists something, cliff passes `after` the names and values."""

    def get_parser(self, parser: Any) -> Any:
        return parser

    def get_epilog(self) -> str | None:
        return None

    def before(self, parsed_args: argparse.Namespace) -> argparse.Namespace:
        return parsed_args


class RuleActions(_AddsToOutput):
    """Adds a column to ``security group rule list`` if some of the rules do not allow."""

    def after(self, parsed_args: argparse.Namespace, return_code: Any) -> Any:
        app: Any = self.cmd.app
        network, names, rows = app.client_manager.network, return_code[0], list(return_code[1])
        if not rows or network.find_extension(api.PRIORITY_EXTENSION) is None:
            return names, rows
        fields = ["id", "provider_action", "provider_mode"]
        actions = {
            it["id"]: it["provider_action"] + " (audit)" * (it["provider_mode"] == "audit")
            for it in api.groups(network, provider_class="provider", fields=fields)
        }
        if parsed_args.group is None:
            owners = [folded(row[names.index("Security Group")]) for row in rows]
        else:
            owners = [network.find_security_group(parsed_args.group).id] * len(rows)
        its = [actions.get(owner, "allow") for owner in owners]
        if set(its) == {"allow"}:
            return names, rows
        return (*names, "Action"), [(*row, it) for row, it in zip(rows, its, strict=True)]


class PortRows(_AddsToOutput):
    """Adds our attributes to ``port show``, which prints only a fixed list of its own."""

    def after(self, parsed_args: argparse.Namespace, return_code: Any) -> Any:
        shown = dict(zip(*return_code, strict=True))
        app: Any = self.cmd.app
        network = app.client_manager.network
        port = api.get(network, f"/ports/{shown['id']}", fields=["id", *_PORT_ATTRIBUTES])["port"]
        shown |= {it: _IdsInOrder(port[it]) for it in _PORT_ATTRIBUTES if it in port}
        return list(shown), list(shown.values())


class _IdsInOrder(format_columns.ListColumn):
    """Keeps the ids in the order of evaluation. The stock column would sort them."""

    def human_readable(self) -> str:
        return ", ".join(self._value)
