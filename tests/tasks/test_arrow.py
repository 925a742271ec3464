import os

import pyarrow as pa
import pytest

from kdbench.tasks.arrow import cached_table

SCHEMA = pa.schema({"number": pa.int64()})


def no_links(*_paths):
    raise PermissionError("this file system has no hard links")


@pytest.mark.parametrize("link", [os.link, no_links])
def test_the_first_of_two_builders_keeps_its_file_and_a_damaged_one_is_replaced(tmp_path, monkeypatch, link):
    monkeypatch.setattr(os, "link", link)
    path, mapped = tmp_path / "table.arrow", []

    def overtaken():
        cached_table(path, SCHEMA, lambda: [{"number": [1]}])
        mapped.append(path.stat().st_ino)
        yield {"number": [2]}

    assert cached_table(path, SCHEMA, overtaken)["number"].to_pylist() == [1]
    assert [path.stat().st_ino] == mapped
    assert not list(tmp_path.glob(".*"))

    for number, damage in [
        (77777, lambda whole: b"cut"),
        (5, lambda whole: whole.replace(b"\xd1/\1", bytes(3))),
    ]:
        path.write_bytes(damage(path.read_bytes()))
        assert cached_table(path, SCHEMA, lambda: [{"number": [number]}])["number"][0].as_py() == number  # noqa: B023
