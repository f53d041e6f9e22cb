"""CSV, JSON Lines and Parquet. These modules load PyArrow, so import them on first use."""
