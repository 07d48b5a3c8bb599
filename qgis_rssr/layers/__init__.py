"""QGIS raster layers as backend inputs: descriptions, extents, styles and exports."""
