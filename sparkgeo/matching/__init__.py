"""Geometry in, pairs of positions out: the index, the matcher and distance searches."""
