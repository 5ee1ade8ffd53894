"""Tables that show one page of a long list, or a sentence in its place."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from urllib.parse import urlencode

from horizon import tables, tabs

from networking_fastsg.dashboard import calls

_T = TypeVar("_T")

Row = dict[str, Any]
# Horizon takes a long time over each row, and this many ids fit into one request.
PAGE_SIZE = 50


class PagedTable(tables.DataTable):
    """Its rows are dicts, each with an id."""

    # This stands in place of the rows if there are none.
    sentence: object = ""
    # The links to other pages keep these parameters.
    query: Sequence[tuple[str, str]] = ()
    _start = _total = 0

    def page_of(self, items: Sequence[_T]) -> Sequence[_T]:
        asked = self.request.GET.get(self._parameter, "")
        self._total = len(items)
        self._start = int(asked) if asked.isdecimal() and len(asked) < 9 else 0
        self._start = self._start if self._start < self._total else 0
        return items[self._start : self._start + PAGE_SIZE]

    def fill(self, read: Callable[[Any], list[Row]]) -> list[Row]:
        """`read` takes this table, and returns the rows of its page."""
        try:
            return read(self)
        except calls.FAILURES as error:
            self.sentence = calls.sentence(error)
            return []

    @property
    def _parameter(self) -> str:
        return f"{self.name}_from"

    def get_object_id(self, datum: Row) -> str:
        return str(datum["id"])

    def get_empty_message(self) -> object:
        return self.sentence

    def has_prev_data(self) -> bool:
        return self._start > 0

    def has_more_data(self) -> bool:
        return self._start + PAGE_SIZE < self._total

    def get_prev_pagination_string(self) -> str:
        return urlencode([*self.query, (self._parameter, max(0, self._start - PAGE_SIZE))])

    def get_pagination_string(self) -> str:
        return urlencode([*self.query, (self._parameter, self._start + PAGE_SIZE)])


def column(key: str, title: object, **options: Any) -> Any:
    """A click could sort only the page, and would hide the order of evaluation."""
    return tables.Column(lambda row: row.get(key), title, sortable=False, **options)


class PagedTab(tabs.TableTab):
    """For each table NAME, a subclass has a method ``read_NAME`` as `PagedTable.fill` takes it."""

    template_name = "fastsg/_tables.html"
    preload = False

    def __init__(self, tab_group: Any, request: Any) -> None:
        super().__init__(tab_group, request)
        # These sentences stand above the tables.
        self.notes: list[object] = []
        self.warnings: list[object] = []

    def load_table_data(self) -> None:
        for name, table in self._tables.items():
            if table.data is None:
                table.query = [(self.tab_group.param_name, self.get_id())]
                table.data = table.fill(getattr(self, f"read_{name}"))

    def get_context_data(self, request: Any, **kwargs: Any) -> dict[str, Any]:
        context = dict(super().get_context_data(request, **kwargs))
        return context | {"tab": self, "tables": list(self._tables.values())}
