import re
from pathlib import Path

import lameduck


def test_every_statement_names_its_columns():
    by_position = re.compile(r"SELECT (\w+\.)?\*|INSERT INTO \S+ (VALUES|SELECT)")
    files = Path(lameduck.__file__).parent.rglob("*.py")
    assert [file.name for file in files if by_position.search(file.read_text("utf-8"))] == []
