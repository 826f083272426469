"""Puts what the core finds wrong into words."""
