"""From a plan to Spark's stages."""
