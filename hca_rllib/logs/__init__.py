"""Logged episodes: from CSV, Parquet, Minari or a DataFrame to arrays. No env and no Ray."""
