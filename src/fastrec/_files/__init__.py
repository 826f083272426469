"""Finding files, telling what they are, and getting at their bytes."""
