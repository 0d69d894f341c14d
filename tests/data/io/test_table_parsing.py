import csv
import io
from pathlib import Path
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from hoi_pipeline.data.io import table_parsing
from hoi_pipeline.data.io.tables import parse_rows

CELLS = st.text('a1 ,"\n', max_size=4)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    rows=st.lists(st.tuples(CELLS, CELLS) | st.just(()), max_size=8),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    block_length=st.integers(1, 40),
)
def test_cells_and_line_numbers_do_not_depend_on_block_boundaries(rows, quoting, block_length):
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n", quoting=quoting)
    writer.writerow(["x", "y"])
    expected = []
    for row in rows:
        writer.writerow(row)
        if "".join(row).strip():
            expected.append((stream.getvalue().count("\n"), [cell.strip() for cell in row]))
    with mock.patch.object(table_parsing, "_BLOCK_LENGTH", block_length):
        table = parse_rows(Path("a.csv"), stream.getvalue(), ",", ["x", "y"], skip=1)
    assert list(zip(table.line_numbers.tolist(), table.cells.tolist(), strict=True)) == expected
