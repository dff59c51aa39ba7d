"""Column names and types, and what is known of a geometry column."""
