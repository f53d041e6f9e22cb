import numpy as np
import pytest

import headrace as hr
from headrace.formats.lines import line_boundaries
from headrace.ops.indexed import with_random_access

from support import write_records


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path / "cache"))


def test_positions_follow_the_order_of_parallel_reads(tmp_path):
    rng = np.random.default_rng(0)
    for trial in range(30):
        sizes = rng.integers(0, 6, rng.integers(1, 9))
        names = [
            write_records(tmp_path / f"{trial}-{file}", [b"%d-%d" % (file, n) for n in range(size)])
            for file, size in enumerate(sizes)
        ]
        dataset = hr.TFRecordDataset(names, num_parallel_reads=int(rng.integers(1, 6)))
        assert list(hr.Dataset(with_random_access(dataset._plan))) == list(dataset)


def test_blank_lines_join_the_next_span(tmp_path):
    (tmp_path / "a").write_bytes(b"\xef\xbb\xbfa\r\n\n \nb\n\nc")
    with open(tmp_path / "a", "rb") as file:
        found = np.concatenate(list(line_boundaries(file, None, skip_blank=True)))
    assert found.tolist() == [3, 6, 11, 13]
