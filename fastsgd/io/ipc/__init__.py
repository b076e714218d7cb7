"""Arrow IPC files and streams.

pyarrow can only read a batch whole, or map it; and touching the map of a truncated file kills the process. So
rows of plain, uncompressed columns are read by position, and pyarrow decodes all other batches.
"""

from fastsgd.io.ipc.part import IpcPart

__all__ = ["IpcPart"]
