"""Size limits. They are checked early, so that a table is refused before it exhausts the memory."""

MAX_BYTES = 200_000_000  # of a file, or of a workbook after decompression
MAX_ROWS = 500_000
MAX_INPUTS = 5000
MAX_CELLS = 25_000_000  # rows × inputs


def check_file_size(byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise ValueError(
            f"the file holds {byte_count / 1e6:,.0f} MB, and the limit is {MAX_BYTES / 1e6:.0f} MB"
        )


def check_table_size(row_count: int, input_count: int) -> None:
    if row_count > MAX_ROWS or input_count > MAX_INPUTS or row_count * input_count > MAX_CELLS:
        raise ValueError(
            f"the table has {row_count:,} rows of {input_count:,} inputs, and the limits are {MAX_ROWS:,} rows, "
            f"{MAX_INPUTS:,} inputs and {MAX_CELLS:,} rows × inputs: use a sample of the rows, or fewer columns"
        )
