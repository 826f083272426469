"""Runs the core over files: plans, pipes, indexes, and the watch on skips and changed files."""
