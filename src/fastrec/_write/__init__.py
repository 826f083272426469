"""Writing: from values to records, and from records to files."""
