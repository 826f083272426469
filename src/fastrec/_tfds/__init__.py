"""What a TFDS folder says about itself, and which specs and records follow from that."""
