"""Streams, their passes and stages, and the one owner of the position."""
