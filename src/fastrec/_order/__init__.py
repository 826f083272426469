"""Which records come in which order, and what a saved state holds. No I/O, and no threads."""
