"""Readers that are derived from a scan of another: `filter` and `cache`."""
