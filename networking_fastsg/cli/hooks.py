"""Adds our options to the stock ``security group create`` and ``set``."""

import argparse
from typing import Any

from cliff import hooks
from osc_lib import exceptions

from networking_fastsg.cli import api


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
            help="Apply this provider group to every port of its project or of the cloud "
            "(admin only)",
        )
        parser.add_argument(
            "--provider-exempt-project",
            metavar="<project-id>",
            action="append",
            dest="provider_exempt_projects",
            help="Leave this project's ports out of the scope (repeat for several)",
        )
        return parser

    def get_epilog(self) -> str | None:
        return None

    def before(self, parsed_args: argparse.Namespace) -> argparse.Namespace:
        """The stock commands send extra properties in their one request."""
        properties = [
            {"name": name, "value": value}
            for name in ("provider_class", "provider_scope")
            if (value := getattr(parsed_args, name))
        ]
        if (exempt := self._exempt_projects(parsed_args)) is not None:
            value = ";".join(exempt)
            properties.append({"name": "provider_exempt_projects", "type": "list", "value": value})
        if properties:
            parsed_args.extra_properties = [*(parsed_args.extra_properties or ()), *properties]
        return parsed_args

    def after(self, parsed_args: argparse.Namespace, return_code: int) -> int:
        return return_code

    def _exempt_projects(self, parsed_args: argparse.Namespace) -> list[str] | None:
        projects: list[str] | None = parsed_args.provider_exempt_projects
        return projects


class SetOptions(CreateOptions):
    """Lists follow the client's custom: an option adds, and its ``--no-`` form clears first."""

    def get_parser(self, parser: Any) -> Any:
        super().get_parser(parser).add_argument(
            "--no-provider-exempt-project",
            action="store_true",
            help="Clear the exempt projects (with --provider-exempt-project, replace them)",
        )
        return parser

    def _exempt_projects(self, parsed_args: argparse.Namespace) -> list[str] | None:
        added = super()._exempt_projects(parsed_args)
        if parsed_args.no_provider_exempt_project:
            return added or []
        return added and [*self._stored_exempt_projects(parsed_args.group), *added]

    def _stored_exempt_projects(self, name_or_id: str) -> list[str]:
        network = api.connect(self.cmd.app, api.SCOPE_EXTENSION)
        group_id = network.find_security_group(name_or_id, ignore_missing=False).id
        group = api.get(network, f"/security-groups/{group_id}")["security_group"]
        if "provider_exempt_projects" not in group:
            raise exceptions.CommandError("Only an admin may see and change exempt projects.")
        return list(group["provider_exempt_projects"])
