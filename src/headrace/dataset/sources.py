"""The methods that start a dataset."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace.core import arguments
from headrace.core.chunks import Rows, from_batch
from headrace.core.errors import InvalidArgumentError
from headrace.core.spec import as_dtype, checked_specs
from headrace.dataset.base import DatasetBase, wrap
from headrace.formats import files
from headrace.ops import sources
from headrace.ops.generator import Generator
from headrace.ops.shuffle import WHOLE_INPUT

if TYPE_CHECKING:
    from headrace.dataset import Dataset


class SourceMethods(DatasetBase):
    @staticmethod
    def range(*args: int, output_type: Any = np.int64, name: str | None = None) -> Dataset:
        """Counts as Python's `range` does.

        >>> list(hr.Dataset.range(1, 6, 2))
        [np.int64(1), np.int64(3), np.int64(5)]
        """
        if not 1 <= len(args) <= 3:
            raise InvalidArgumentError(f"`range` takes 1 to 3 integers, not {len(args)}.")
        bounds = [arguments.integer("range", value, -(2**63), 2**63 - 1) for value in args]
        if bounds[2:] == [0]:
            raise InvalidArgumentError("The step of `range` must not be 0.")
        numbers, dtype = builtins.range(*bounds), as_dtype(output_type)
        if isinstance(dtype, type) or dtype.kind not in "iuf":
            raise InvalidArgumentError(f"`output_type` must be a number type, not {output_type!r}.")
        if numbers and dtype != np.int64:
            limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
            high = 2 ** (limits.nmant + 1) if dtype.kind == "f" else limits.max
            low = -high if dtype.kind == "f" else limits.min
            if not (low <= numbers[0] <= high and low <= numbers[-1] <= high):
                raise InvalidArgumentError(f"{dtype} cannot hold every number of {numbers}.")
        return wrap(sources.Range(numbers.start, numbers.stop, numbers.step, dtype, name=name))

    @staticmethod
    def from_tensors(tensors: Any, name: str | None = None) -> Dataset:
        """Has one element.

        >>> list(hr.Dataset.from_tensors({"ids": np.arange(2)}))
        [{'ids': array([0, 1])}]
        """
        return wrap(sources.Tensors(Rows([tensors]), name=name))

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> Dataset:
        """Slices each leaf along its first axis. Arrays are not copied, and are never changed.

        >>> list(hr.Dataset.from_tensor_slices(([1, 2], ["a", "b"])))
        [(np.int64(1), 'a'), (np.int64(2), 'b')]
        """
        return wrap(sources.TensorSlices(from_batch(tensors, "tensors"), name=name))

    @staticmethod
    def from_list(elements: Iterable[Any], name: str | None = None) -> Dataset:
        """Gives the items of a list as they are.

        >>> list(hr.Dataset.from_list([1, "two", None]))
        [1, 'two', None]
        """
        if not isinstance(elements, Iterable) or isinstance(elements, str | bytes | Mapping):
            raise InvalidArgumentError(f"`elements` must be a list, not {type(elements).__name__}.")
        return wrap(sources.InMemory(Rows(list(elements)), name=name))

    @staticmethod
    def from_generator(
        generator: Callable[..., Iterable[Any]],
        *,
        args: Iterable[Any] | None = None,
        output_signature: Any = None,
        name: str | None = None,
    ) -> Dataset:
        """Gives what `generator(*args)` yields, calling it anew for each iteration.

        With an `output_signature` of `hr.Spec`s, elements are converted to it and checked.

        >>> list(hr.Dataset.from_generator(lambda: iter("ab")))
        ['a', 'b']
        """
        if not callable(generator):
            raise InvalidArgumentError(
                "`generator` must be a function that returns an iterable, so that each iteration "
                f"can start anew, not {type(generator).__name__}. Leave out the parentheses."
            )
        if output_signature is not None:
            checked_specs("output_signature", output_signature)
        if not isinstance(args, Iterable | None):
            raise InvalidArgumentError(f"`args` must be a tuple, not {type(args).__name__}.")
        given = () if args is None else tuple(args)
        return wrap(Generator(generator, given, output_signature, name=name))

    @staticmethod
    def list_files(
        file_pattern: Any,
        shuffle: bool | None = None,
        seed: int | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Gives the names of the files that match one or several globs, shuffled by default.

        >>> _ = (tmp_path / "a.txt").write_text("")
        >>> list(hr.Dataset.list_files(tmp_path / "*.txt", shuffle=False))
        ['.../a.txt']
        """
        names = sorted(files.expand(file_pattern))
        listed = wrap(sources.FileNames(Rows(names), tuple(names), name=name))
        if arguments.flag("shuffle", shuffle, default=True):
            return listed.shuffle(WHOLE_INPUT, seed, name="list_files" if name is None else name)
        return listed
