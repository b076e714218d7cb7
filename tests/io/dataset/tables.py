"""One small table, and ways to save and spoil it."""

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

_rng = np.random.default_rng(0)
X = _rng.integers(-40, 40, (400, 3)) / 8
Y = (X @ [1, -1, 0.5] + _rng.logistic(size=400) > 0).astype(int)
W = _rng.integers(1, 5, 400) / 2
TABLE = pa.table({"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "y": Y})


def saved(path, data, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(data, str):
        path.write_text(data)
    elif path.suffix == ".npy":
        np.save(path, data)
    elif path.suffix == ".parquet":
        pq.write_table(pa.table(data), path, **options)
    elif path.suffix == ".csv":
        pyarrow.csv.write_csv(pa.table(data), path, pyarrow.csv.WriteOptions(**options))
    else:
        new = pa.ipc.new_file if path.suffix == ".arrow" else pa.ipc.new_stream
        with new(path, data.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(data, max_chunksize=70)
    return path


def changed(table, name, row, value):
    values = table[name].to_pylist()
    values[row] = value
    return table.set_column(table.schema.names.index(name), name, pa.array(values))


def shards(folder, suffix):
    return [saved(folder / f"part-{at}{suffix}", TABLE.slice(at * 100, 100)) for at in range(4)]


def gzipped(path):
    path.write_bytes(gzip.compress(path.read_bytes()))
    return path
