"""Writing files, and committing them."""
