"""Results that have only opened a file, that lie in a reused buffer, or that hide their size."""

import dataclasses
import types

import numpy as np
import psutil
import pytest

import headrace as hr
from headrace.core.sizing import nbytes

from support import results

Image = pytest.importorskip("PIL.Image")

PIXELS = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
OPTIONS = [{}, {"num_parallel_calls": 2}, {"num_parallel_calls": 1, "executor": "process"}]


def _good_bad_good(folder, suffix, write, damage):
    write(good := folder / f"good.{suffix}")
    (bad := folder / f"bad.{suffix}").write_bytes(damage(good.read_bytes()))
    return hr.Dataset.from_list([good, bad, good])


@pytest.fixture
def photos(tmp_path):
    return _good_bad_good(tmp_path, "jpg", Image.fromarray(PIXELS).save, lambda data: data[:1500])


@pytest.mark.parametrize("options", OPTIONS)
def test_a_damaged_image_that_was_only_opened_is_a_failure_in_its_place(photos, options):
    opened = photos.map(lambda path: (Image.open(path), 1), **options)
    first, error, last = results(opened)
    assert (first[0].size, type(error), last[0].size) == ((64, 64), OSError, (64, 64))
    assert "at element 1" in error.__notes__[0]
    kept = opened.shuffle(3, seed=0).filter(lambda image, _: image.width).ignore_errors()
    assert kept.batch(3).get_single_element()[0].shape == (2, 64, 64, 3)


@pytest.mark.parametrize("options", OPTIONS)
def test_so_is_a_damaged_member_of_an_npz(tmp_path, options):
    def write(path):
        np.savez(path, pixels=PIXELS)

    files = _good_bad_good(tmp_path, "npz", write, lambda data: data[:999] + b"oops" + data[1003:])
    batch = files.map(np.load, **options).ignore_errors().batch(3).get_single_element()
    assert batch["pixels"].shape == (2, 64, 64, 3)


class Refilling:
    def __init__(self, size):
        self.buffer, self.record = np.zeros(size, np.int64), {}

    def array(self, x):
        self.buffer[:] = x
        return self.buffer

    def view(self, x):
        return {"x": self.array(x)[:2], "y": np.zeros(1)}

    def same_dict(self, x):
        self.record["x"] = np.full(2, x)
        return self.record

    def __len__(self):
        return 40

    __getitem__ = array

    def column(self, xs):
        self.buffer[: len(xs)] = xs
        return self.buffer[: len(xs), None]


class RefillingInBulk(Refilling):
    def __getitems__(self, indices):
        return list(self.column(indices))


@pytest.mark.parametrize("finish", [lambda ds: ds, lambda ds: ds.shuffle(1).prefetch(30)])
@pytest.mark.parametrize(
    "refill",
    [
        lambda ds: ds.map(Refilling(2).array),
        lambda ds: ds.map(Refilling(10**5).array),
        lambda ds: ds.map(Refilling(10**5).array, 1, executor="process"),
        lambda ds: ds.map(Refilling(9).view),
        lambda ds: ds.random_map(lambda x, _, refill=Refilling(2).same_dict: refill(x), seed=0),  # noqa: B008
        lambda ds: ds.map(Refilling(40).column, vectorized=True),
        lambda _: hr.Dataset.from_indexable(Refilling(2)),
        lambda _: hr.Dataset.from_indexable(Refilling(10**5), 1, executor="process"),
        lambda _: hr.Dataset.from_indexable(RefillingInBulk(40)),
        lambda ds: ds.batch(1, collate_fn=Refilling(2).array),
    ],
)
def test_a_function_may_fill_one_buffer_again_and_again(refill, finish):
    batch = finish(refill(hr.Dataset.range(40))).batch(40).get_single_element()
    assert (batch["x"] if isinstance(batch, dict) else batch)[:, 0].tolist() == list(range(40))


def test_opened_images_keep_their_format_and_no_descriptor(photos):
    before = len(psutil.Process().open_files())
    opened = photos.take(1).repeat(100).map(Image.open).shuffle(50, seed=0)
    with iter(opened.map(lambda image: image.format)) as formats:
        assert next(formats) == "JPEG"
        assert len(psutil.Process().open_files()) <= before


def test_a_large_file_that_is_mapped_for_reading_is_not_copied(tmp_path):
    np.lib.format.open_memmap(path := tmp_path / "sparse.npy", "w+", np.uint8, (2**14, 2**14))
    mapped = hr.Dataset.from_list([path]).map(lambda path: np.load(path, mmap_mode="r"))
    assert type(mapped.peek()) is np.memmap
    row = mapped.map(lambda whole: whole[5]).peek()
    assert (type(row), row.flags.writeable) == (np.ndarray, True)


@dataclasses.dataclass
class Sample:
    views: list


class Closed:
    @property
    def nbytes(self):
        raise OSError


def test_objects_count_with_the_data_that_they_hold():
    holders = Image.fromarray(PIXELS), Sample([PIXELS]), types.SimpleNamespace(x=PIXELS, name="a")
    assert list(map(nbytes, holders)) == [PIXELS.nbytes] * 3
    assert nbytes(Closed()) == 0
