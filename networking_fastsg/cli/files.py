"""Reads the file that a command is given."""

import sys

from networking_fastsg.client import api

_LARGEST = 16 * 2**20


def name_of(path: str) -> str:
    return "standard input" if path == "-" else path


def read(path: str) -> bytes:
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            content = file.read(_LARGEST + 1)
    except OSError as error:
        raise api.Error(f"{name_of(path)} cannot be read: {error.strerror}.") from None
    if len(content) > _LARGEST:
        raise api.Error(f"{name_of(path)} is larger than {_LARGEST // 2**20} MiB.")
    return content
