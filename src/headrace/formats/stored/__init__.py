"""The format of `save`, `snapshot` and caches on disk, as docs/storage.md describes it."""
