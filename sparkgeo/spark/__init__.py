"""The session, feeds, broadcasts and shuffles; asking Spark what a DataFrame is."""
