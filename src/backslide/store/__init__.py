"""The store: immutable Parquet files, and the views over them."""
