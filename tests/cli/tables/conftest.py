import pytest

from probdicom.cli.tables.reading import read_labelled
from probdicom.cli.tables.table import Table
from probdicom.cli.tables.values import Conventions


@pytest.fixture
def read(tmp_path):
    """Read a file, or text or bytes that are first saved as one."""

    def read(content, target="y", missing=(), mark=None, order=None, sheet=None, **options):
        path = content
        if isinstance(content, str | bytes):
            path = tmp_path / "table.csv"
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_labelled(Table(path, [target], sheet), target, Conventions(list(missing), mark, order), **options)

    return read


@pytest.fixture
def read_column(read):
    """Read cells as the column x, beside a target and an input that say nothing of a decimal mark."""

    def read_column(cells, separator="\t", name="x", **options):
        rows = [(name, "z", "y"), *((cell, row % 3, row * row) for row, cell in enumerate(cells))]
        return read("\n".join(separator.join(map(str, row)) for row in rows), **options)

    return read_column
