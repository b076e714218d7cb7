"""Arrow IPC files and streams, read with positioned reads: any columns, any rows, and no memory map.

pyarrow can only read a batch whole, or map it; and touching the map of a truncated file kills the process.
"""

from fastsgd.io.ipc.part import IpcPart

__all__ = ["IpcPart"]
