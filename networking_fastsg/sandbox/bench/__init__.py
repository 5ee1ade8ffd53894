"""The benchmark: fastsg beside stock Neutron and OVN, on one machine and in one scenario."""

from networking_fastsg.sandbox.bench.command import add_arguments, run

__all__ = ["add_arguments", "run"]
