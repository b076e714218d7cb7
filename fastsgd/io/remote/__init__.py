"""Files in object storage, or on any file system that pyarrow or fsspec reaches."""
