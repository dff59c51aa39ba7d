"""What is to be computed, as immutable nodes."""
