"""Tables of records: JSON, CSV, Parquet, and their likes in memory."""
