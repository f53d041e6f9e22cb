import fsspec
import numpy as np
import pytest

import headrace as hr
from headrace import ImageFolderDataset, image

from conformance import source
from support import results


def write(root, *names):
    """Each file holds its own name."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(name.encode())
    return root


def numbered(folder):
    return write(folder / "images", *[f"{n % 3}/{n}.jpg" for n in range(20)])


TestImageFolder = source(lambda folder: ImageFolderDataset(numbered(folder)))
TestParallel = source(lambda folder: ImageFolderDataset(numbered(folder), 3).global_shuffle(seed=0))


def test_labels_follow_the_sorted_classes(tmp_path):
    write(tmp_path, "dog/b.PNG", "dog/a.jpeg", "cat-like/1.webp", "cat/old/1.jpg", "emu/notes.txt")
    write(tmp_path, "loose.jpg", "dog/._a.jpeg", ".cache/1.jpg", "__MACOSX/dog/1.jpg")
    pets = ImageFolderDataset(tmp_path)
    assert pets.classes == ["cat", "cat-like", "dog", "emu"]
    expected = [
        (b"cat/old/1.jpg", 0),
        (b"cat-like/1.webp", 1),
        (b"dog/a.jpeg", 2),
        (b"dog/b.PNG", 2),
    ]
    assert list(pets) == expected
    assert (len(pets), pets[-1]) == (4, expected[-1])
    assert pets.element_spec == (hr.Spec((), bytes), hr.Spec((), np.int64))
    assert pets.batch(4).get_single_element()[1].tolist() == [0, 1, 2, 2]


def test_links_are_followed_but_not_round_a_loop(tmp_path):
    write(tmp_path, "elsewhere/1.jpg", "root/b/2.jpg")
    (tmp_path / "root/a").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "root/b/up").symlink_to(tmp_path / "root")
    found = list(ImageFolderDataset(tmp_path / "root"))
    assert found == [(b"elsewhere/1.jpg", 0), (b"root/b/2.jpg", 1)]


def test_reads_a_url(tmp_path):
    store, root = fsspec.filesystem("memory"), f"/{tmp_path.name}"
    store.pipe({f"{root}/b/1.jpg": b"one", f"{root}/a/deep/2.png": b"two"})
    try:
        assert list(ImageFolderDataset(f"memory://{root}/", 2)) == [(b"two", 0), (b"one", 1)]
    finally:
        store.rm(root, recursive=True)


@pytest.mark.parametrize("calls", [None, 2])
def test_a_bad_file_fails_in_its_place_and_is_named(tmp_path, calls):
    pytest.importorskip("simplejpeg")
    write(tmp_path, "a/1.jpg", "a/2.jpg", "a/3.jpg")
    (tmp_path / "a/2.jpg").write_bytes(b"P5 2 1 255 a")
    (tmp_path / "a/3.jpg").write_bytes(b"P5 2 1 255 ab")
    files = ImageFolderDataset(tmp_path, calls)
    (tmp_path / "a/1.jpg").unlink()
    gone, cut, misnamed = results(files.map(lambda data, _: image.decode(data), calls))
    assert isinstance(gone, FileNotFoundError)
    assert "1.jpg" in str(gone)
    assert isinstance(cut, hr.DataLossError)
    assert f"the file {tmp_path}/a/2.jpg" in cut.__notes__[0]
    assert misnamed.tolist() == [[[97] * 3, [98] * 3]]


@pytest.mark.parametrize("change", ["a/0.jpg", "a/1.jpg"])
def test_a_checkpoint_of_other_files_is_refused(tmp_path, change):
    state = iter(ImageFolderDataset(write(tmp_path, "a/1.jpg", "a/2.jpg"))).state_dict()
    (tmp_path / change).write_bytes(b"new")
    with pytest.raises(
        hr.FailedPreconditionError, match=f"{tmp_path / change} is new, or has changed"
    ):
        iter(ImageFolderDataset(tmp_path)).load_state_dict(state)


@pytest.mark.parametrize(("gone", "place"), [(1, "before .*2.jpg"), (3, "after .*2.jpg")])
def test_a_checkpoint_tells_where_an_image_is_gone(tmp_path, gone, place):
    state = iter(ImageFolderDataset(write(tmp_path, "a/1.jpg", "a/2.jpg", "a/3.jpg"))).state_dict()
    (tmp_path / f"a/{gone}.jpg").unlink()
    with pytest.raises(hr.FailedPreconditionError, match=f"3 then, 2 now.* just {place} is gone"):
        iter(ImageFolderDataset(tmp_path)).load_state_dict(state)


def test_a_wrong_root_fails_at_once(tmp_path):
    write(tmp_path, "1.jpg")
    for name, problem in ("none", "no folder"), ("1.jpg", "no folder"), ("", "no images in"):
        with pytest.raises(hr.InvalidArgumentError, match=problem):
            ImageFolderDataset(tmp_path / name)


def test_a_file_is_still_named_after_a_restore(tmp_path):
    pytest.importorskip("simplejpeg")
    dataset = ImageFolderDataset(numbered(tmp_path)).shuffle(8, seed=0)
    dataset = dataset.map(lambda data, _: image.decode(data))
    first, second = iter(dataset), iter(dataset)
    results(first, limit=1)
    second.load_state_dict(first.state_dict())
    assert all(f"the file {tmp_path}" in error.__notes__[0] for error in results(second))
