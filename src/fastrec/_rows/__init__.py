"""Rows: what a stream deals out. All but a Reader's own are made from others."""
