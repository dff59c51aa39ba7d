"""Listing, pruning and reading files."""
