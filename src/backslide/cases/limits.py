"""The sizes past which a source of cases is refused."""

MAX_FILE_BYTES = 1_000_000_000
MAX_YAML_BYTES = 100_000_000
MAX_CASE_BYTES = 32_000_000
MAX_ATTACHMENT_BYTES = 1_000_000_000
MAX_CASES = 5_000_000
TOO_MANY_CASES = f"There are more than {MAX_CASES:,} cases. Split them into several suites."
MAX_CELLS = 50_000_000  # of a sheet, or values of a Parquet file
MAX_COLUMNS = 1_000
MAX_DEPTH = 200
#: Reading stops here: whatever is wrong with such a file, more of the list would not help.
MAX_PROBLEMS = 10_000
