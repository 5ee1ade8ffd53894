"""The `fastsg-sandbox` command."""

import argparse
import dataclasses
import os
import queue
import shlex
import sys
import threading
from collections.abc import Sequence

from networking_fastsg.sandbox import command_line, demo, example, horizon, requirements
from networking_fastsg.sandbox.cloud import Cloud
from networking_fastsg.sandbox.machine.site import Site
from networking_fastsg.sandbox.spec import CloudSpec, ComputeSpec, Driver

_LONGEST_SILENCE = 10


def _progress_with_heartbeat() -> demo.Progress:
    """Returns a progress function that also prints a line when a step takes long."""
    steps: queue.SimpleQueue[None] = queue.SimpleQueue()

    def watch() -> None:
        while True:
            try:
                steps.get(timeout=_LONGEST_SILENCE)
            except queue.Empty:
                command_line.progress("  still working")

    def progress(step: str) -> None:
        steps.put(None)
        command_line.progress(step)

    threading.Thread(target=watch, daemon=True).start()
    return progress


def _demo(arguments: argparse.Namespace) -> None:
    demo.run(_progress_with_heartbeat())


def _up(arguments: argparse.Namespace) -> None:
    drivers = arguments.drivers
    spec = CloudSpec(
        computes=[ComputeSpec(Driver(driver)) for driver in drivers],
        fastsg=Driver.FASTSG in drivers,
        dhcp=arguments.dhcp,
        logging=arguments.logging,
    )
    if arguments.dashboard:
        horizon.require_installed()
        spec = dataclasses.replace(spec, stack=dataclasses.replace(spec.stack, keystone=True))
    with Cloud(spec, arguments.name, _progress_with_heartbeat()) as cloud:
        vms, dashboard = [], None
        if arguments.dashboard:
            command_line.progress("Starting Horizon")
            dashboard = horizon.Horizon(cloud)
            dashboard.create()
            dashboard.start()
        if arguments.example:
            command_line.progress("Booting the example's VMs")
            vms = example.boot(cloud, cloud.api.as_project("demo") if dashboard else cloud.api)
            if dashboard and set(drivers) == {Driver.FASTSG}:
                example.add_policy_and_traffic(cloud, *vms)
        cloud.detach()
    # Standard output is shell, so that it can be given to `eval`.
    print("# The cloud is up. To point the openstack client at it, as an admin:")
    for name, value in cloud.api.client_environment().items():
        print(f"export {name}={shlex.quote(value)}")
    print(f'export PATH="$PATH":{shlex.quote(os.path.dirname(sys.executable))}')
    for vm in vms:
        print(f"export {vm.port['name'].upper()}_NETNS={vm.namespace.name}")
        print(f"export {vm.port['name'].upper()}_IP={vm.address()}")
    print(f"# As a tenant: OS_TOKEN={cloud.api.as_project('demo').token}")
    for compute in cloud.computes:
        print(f"# {compute.host} ({compute.agent.driver}): OVS_RUNDIR={compute.switch.folder}")
    print(f"# Logs: {cloud.site.logs}")
    print(f"# To remove it: fastsg-sandbox down --name {cloud.site.name}")
    if dashboard:
        # This is for the user, who may have given the rest to `eval`.
        logins = f"as admin or as the tenant demo, with the password {dashboard.password}"
        print(f"Horizon is at {dashboard.url}\nLog in {logins}", file=sys.stderr)


def _down(arguments: argparse.Namespace) -> None:
    requirements.check_root()
    site = Site(arguments.name)
    existed = site.folder.exists()
    site.destroy()
    print(f"Removed the cloud {site.name}" if existed else f"There is no cloud {site.name}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fastsg-sandbox", description="A private Neutron cloud in network namespaces."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    show = commands.add_parser("demo", help="show fastsg beside the stock driver, with packets")
    show.set_defaults(run=_demo)

    up = commands.add_parser("up", help="start a cloud and leave it running")
    up.set_defaults(run=_up)
    command_line.add_stack_options(up)
    up.add_argument(
        "--drivers",
        nargs="+",
        choices=[driver.value for driver in Driver],
        default=[Driver.FASTSG] * 2,
        help="one firewall driver for each compute (default: fastsg fastsg)",
    )
    up.add_argument("--example", action="store_true", help="boot two VMs, client and server")
    up.add_argument("--dashboard", action="store_true", help="also start Keystone and Horizon")
    up.add_argument("--dhcp", action="store_true", help="also start the DHCP agent")

    up.add_argument(
        "--logging", action="store_true", help="switch Neutron's logging of security groups on"
    )

    down = commands.add_parser("down", help="remove a cloud")
    down.set_defaults(run=_down)

    for command in (up, down):
        command.add_argument("--name", default="default", help="to have several clouds at once")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    return command_line.run(_parser(), argv)
