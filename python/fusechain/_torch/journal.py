"""Dictionaries whose changes can be taken back, at a cost that does not depend on their size."""

import collections
import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

K = TypeVar("K")
V = TypeVar("V")
_Change = tuple[dict[Any, Any], Any, Any]
"""A dictionary, a key, and its value before."""

_ABSENT = object()


class Table(collections.UserDict[K, V]):
    def __init__(self, changes: list[_Change]) -> None:
        super().__init__()
        self._changes = changes

    def __setitem__(self, key: K, value: V) -> None:
        self._changes.append((self.data, key, self.data.get(key, _ABSENT)))
        self.data[key] = value

    def __delitem__(self, key: K) -> None:
        self._changes.append((self.data, key, self.data.pop(key)))


class Journal:
    def __init__(self) -> None:
        self._changes: list[_Change] = []

    def table(self) -> Table[Any, Any]:
        return Table(self._changes)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """An exception undoes what has been done to the tables."""
        try:
            yield
        except Exception:
            for data, key, before in reversed(self._changes):
                if before is _ABSENT:
                    del data[key]
                else:
                    data[key] = before
            raise
        finally:
            self._changes.clear()
