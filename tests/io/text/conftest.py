import pickle
from types import SimpleNamespace

import pytest

from fastsgd.io.base import Block, Request
from fastsgd.io.files import File
from fastsgd.io.formats import open_file
from fastsgd.io.text.dialect import Dialect


@pytest.fixture
def read(tmp_path):
    """Write some content, and read it through a pickled part whose chunks are parsed last to first."""

    def read(content, format=None, columns=None, chunk_bytes=2_000_000, skip_bad=False, **dialect):
        path = tmp_path / "data"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        part = open_file(File.local(str(path)), format, Dialect(**dialect))
        layout, part = part.layout(), pickle.loads(pickle.dumps(part))
        pending = list(part.read(Block(0), Request(columns, chunk_bytes, skip_bad=skip_bad)))
        chunks = [parse() for parse in reversed(pending)][::-1]
        places = [chunk.origin.place(row) for chunk in chunks for row in range(chunk.rows)]
        table = {}
        for chunk in chunks:
            for name, values in (chunk.columns.to_pydict() if chunk.columns else {}).items():
                table.setdefault(name, []).extend(values)
        return SimpleNamespace(
            layout=layout,
            types=[str(type) for type in layout.schema.types] if layout.schema else None,
            chunks=chunks,
            table=table,
            lines=[int(place.rpartition(" ")[2].replace(",", "")) for place in places],
            bad=[bool(chunk.bad and chunk.bad.mask[row]) for chunk in chunks for row in range(chunk.rows)],
        )

    return read
