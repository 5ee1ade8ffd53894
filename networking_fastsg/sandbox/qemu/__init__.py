"""Runs a compute's switch on Debian's kernel under QEMU, where the machine's own has no module."""
