"""Rows: what a stream deals out. A selection, a pack, buckets and a mix are made from others."""
