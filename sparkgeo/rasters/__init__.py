"""Rasters, read with rasterio: their files, windows and pixels."""
