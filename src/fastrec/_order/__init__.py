"""Which records a pass reads, in which order, and where it stands."""
