"""What to read from a record: specs, the columns that the core decodes, and the output tree."""
