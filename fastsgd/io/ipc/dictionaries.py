"""The dictionaries in force at a position in the file, each read when first needed."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.io.allowance import check_fits
from fastsgd.io.base import Request
from fastsgd.io.ipc.assemble import Assembler
from fastsgd.io.ipc.batches import Batches, Fetch
from fastsgd.io.ipc.fields import Fields


class Dictionaries:
    """A file's dictionaries hold for all its batches, and its `position` is None. A stream's hold for what follows."""

    def __init__(
        self, name: str, fetch: Fetch, entries: NDArray[Any], request: Request, position: int | None = None
    ) -> None:
        self._name, self._fetch, self._entries, self._request = name, fetch, entries, request
        self.position = position
        self._held: dict[int, tuple[int, pa.Array]] = {}  # by id: how many messages went in, and the values

    def values(self, identity: int, fields: Fields) -> pa.Array:
        steps = self._entries[self._entries["id"] == identity]
        steps = steps if self.position is None else steps[steps["body"] < self.position]
        applied, values = self._held.get(identity, (0, pa.nulls(0, fields.columns[0].type)))
        if applied < len(steps):
            fresh = int(np.flatnonzero(~steps["delta"]).max(initial=0))
            pieces = [] if fresh >= applied else [values]
            pieces += [
                self._read(steps[at : at + 1], fields) for at in range(max(fresh, applied), len(steps))
            ]
            values = pieces[0] if len(pieces) == 1 else pa.concat_arrays(pieces)
            self._held[identity] = (len(steps), values)
        return values

    def _read(self, entry: NDArray[Any], fields: Fields) -> pa.Array:
        batches = Batches(self._fetch, entry, fields)
        size = int(batches.sizes.sum()) + sum(values.nbytes for _, values in self._held.values())
        check_fits(size, self._request, f"{self._name}: a dictionary", "store that column as plain strings")
        position = None if self.position is None else entry["body"].item()
        inner = Dictionaries(self._name, self._fetch, self._entries, self._request, position)
        return Assembler(batches, inner.values).all_of(fields.columns[0])
