"""Reads YAML as plain text with line numbers, so that no value changes its meaning unseen.

YAML itself would make False of ``no``, 1342 of ``22:22`` and 8 of ``010``.
"""

import difflib
import re
from collections.abc import Collection, Iterator
from typing import Any

import yaml

from networking_fastsg.client import api
from networking_fastsg.client.policy.model import FileError

_PLAIN_TAGS = {f"tag:yaml.org,2002:{it}" for it in ("str", "seq", "map")}
_NUMBER = re.compile("0|[1-9][0-9]{0,5}")
# Aliases let a short file stand for any number of values.
_MOST_VALUES = 1_000_000
# Text from a web page has these where YAML needs a space, and its error is then about another line.
_NO_BREAK_SPACE = re.compile("(?m)(^[ -]*|:)\u00a0".encode())


class Node:
    """One value of the file. `what` is its key, for messages."""

    def __init__(self, node: Any, what: str, budget: Iterator[int]) -> None:
        self._node, self._budget = node, budget
        self.what, self.line = what, node.start_mark.line + 1
        if next(budget, None) is None:
            raise self.error(f"the file has more than {_MOST_VALUES} values")
        if node.tag not in _PLAIN_TAGS:
            raise self.error(f"{what} has the tag {node.tag!r}. Put a leading ! in quotes")

    def error(self, cause: str) -> FileError:
        return FileError(self.line, cause)

    def pairs(self) -> dict[str, "Node"]:
        found: dict[str, Node] = {}
        lines: dict[str, int] = {}
        for raw_key, value in self._of_kind(yaml.MappingNode, "keys with values"):
            key = Node(raw_key, "a key", self._budget)
            if (name := key.text()) in found:
                raise key.error(f"the key {name!r} is already on line {lines[name]}")
            found[name], lines[name] = Node(value, name, self._budget), key.line
            found[name].line = key.line
        return found

    def fields(self, known: Collection[str], required: Collection[str] = ()) -> dict[str, "Node"]:
        found = self.pairs()
        for name in found:
            if name not in known:
                near = difflib.get_close_matches(name, known, n=1)
                hint = f"Did you mean {near[0]}?" if near else f"It takes {', '.join(known)}"
                raise found[name].error(f"{self.what} has the unknown key {name!r}. {hint}")
        for name in required:
            if name not in found:
                raise self.error(f"{self.what} lacks the key {name}")
        return found

    def items(self, what: str) -> list["Node"]:
        values = self._of_kind(yaml.SequenceNode, "a list, or [] for none")
        return [Node(it, what, self._budget) for it in values]

    def text(self, may_be_empty: bool = False) -> str:
        text = str(self._of_kind(yaml.ScalarNode, "one value"))
        is_null = self._node.style is None and text in ("~", "null")
        if is_null or not (text or may_be_empty):
            raise self.error(f"{self.what} has no value. Give it one, or leave it out")
        if len(text) > api.LONGEST_TEXT:
            raise self.error(f"{self.what} is longer than {api.LONGEST_TEXT} characters")
        return text

    def choice(self, words: Collection[str]) -> str:
        if (word := self.text().lower()) not in words:
            raise self.error(f"{self.what} is {self.text()!r}, and not one of {', '.join(words)}")
        return word

    def flag(self) -> bool:
        return self.choice(("true", "false")) == "true"

    def number(self, low: int, high: int, part: str | None = None) -> int:
        text = self.text() if part is None else part
        if not (_NUMBER.fullmatch(text) and low <= int(text) <= high):
            wanted = f"a number from {low} to {high}, without a leading 0"
            raise self.error(f"{self.what} has {text!r}, which is not {wanted}")
        return int(text)

    def _of_kind(self, kind: Any, words: str) -> Any:
        if not isinstance(self._node, kind):
            raise self.error(f"{self.what} must be {words}")
        return self._node.value


def root(content: bytes) -> Node:
    try:
        node = yaml.compose(content, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        cause = ", ".join(filter(None, (error.context, error.problem)))
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if pasted := _NO_BREAK_SPACE.search(content):
            line = _line_at(content, pasted.end())
            cause = "a no-break space stands in place of a plain one"
        raise FileError(line, f"this is not YAML: {cause}") from None
    except yaml.reader.ReaderError as error:
        line = _line_at(content, error.position)
        raise FileError(line, f"this is not text in UTF-8: {error.reason}") from None
    except RecursionError:
        raise FileError(1, "the file is nested too deeply") from None
    if node is None or node.value == "":
        raise FileError(1, "the file is empty. For a policy without groups, write 'groups: []'")
    return Node(node, "the file", iter(range(_MOST_VALUES)))


def _line_at(content: bytes, offset: int) -> int:
    return content[:offset].count(b"\n") + 1
