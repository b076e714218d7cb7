"""The connection to a Dask cluster that `--scheduler` asks for."""

import contextlib
from collections.abc import Iterator

from fastsgd.app.cli.options import Flag, Group, Options
from fastsgd.core.errors import SettingError, StorageError, import_extra, option

CLUSTER = Group("Resources", (Flag("scheduler", str, "Run on this Dask cluster.", "ADDRESS"),))
_CONNECT_SECONDS = 10


@contextlib.contextmanager
def connected(cluster: Options) -> Iterator[Options]:
    """The `client` argument, if a scheduler is given."""
    if (address := cluster.get("scheduler")) is None:
        yield {}
        return
    malformed = SettingError(
        f"{option('scheduler', address)} is not an address, such as tcp://127.0.0.1:8786."
    )
    if not address.strip():
        raise malformed
    distributed = import_extra("distributed", "dask", option("scheduler"))
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except OSError as error:
        raise StorageError(
            f"Cannot connect to the Dask scheduler at {address} ({error}). Check the address, and that it is running."
        ) from error
    except (ValueError, TypeError) as error:
        raise malformed from error
    with contextlib.closing(client):
        yield {"client": client}
