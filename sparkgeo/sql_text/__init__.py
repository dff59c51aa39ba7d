"""Spark SQL as a tree that keeps the text that it was parsed from."""
