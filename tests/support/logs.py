"""Checks that a log lacks something, which cannot pass merely because the wording has changed."""

import ast
import functools
import re
from pathlib import Path

import networking_fastsg

# oslo.log marks a traceback's lines as errors too, whatever the level of its record.
_ERROR = re.compile(r" (ERROR|CRITICAL) networking_fastsg\b")


def errors(log):
    """fastsg's own errors and tracebacks."""
    return [line for line in log.splitlines() if _ERROR.search(line)]


def lines_with(log, text):
    assert any(text in it for it in _messages()), f"fastsg never logs {text!r}"
    return [line for line in log.splitlines() if text in line]


@functools.cache
def _messages():
    """The strings in fastsg's calls of a logger."""
    files = Path(networking_fastsg.__file__).parent.rglob("*.py")
    return {
        part.value
        for file in files
        for call in ast.walk(ast.parse(file.read_text()))
        if isinstance(call, ast.Call) and ast.unparse(call.func).startswith("LOG.")
        for part in ast.walk(call)
        if isinstance(part, ast.Constant) and isinstance(part.value, str)
    }
