"""The methods that start a dataset."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Mapping
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from headrace.core import arguments
from headrace.core.chunks import Rows, from_batch
from headrace.core.errors import InvalidArgumentError
from headrace.core.node import Node
from headrace.core.seeds import Randomness
from headrace.core.spec import as_dtype, checked_specs
from headrace.core.structure import Layout
from headrace.dataset.base import DatasetBase, plan_of, wrap
from headrace.dataset.elements import executor_options, parallel_options
from headrace.formats import files
from headrace.ops import mixing, sources
from headrace.ops.choose import Choose
from headrace.ops.draws import checked_weights
from headrace.ops.generator import Generator
from headrace.ops.indexable import Indexable
from headrace.ops.item_sources import Items
from headrace.ops.shuffle import WHOLE_INPUT
from headrace.ops.zip import Zip

if TYPE_CHECKING:
    from headrace.dataset import Dataset


def _number_type(name: str, value: Any) -> tuple[np.dtype[Any], range]:
    """A dtype, and the integers that it holds exactly."""
    dtype = as_dtype(value)
    if isinstance(dtype, type) or dtype.kind not in "iuf":
        raise InvalidArgumentError(f"`{name}` must be a number type, not {value!r}.")
    if dtype.kind == "f":
        high = min(2 ** (np.finfo(dtype).nmant + 1), 2**63 - 1)
        return dtype, range(-high, high + 1)
    return dtype, range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)


def _zipped(structure: Any, path: str, name: str | None = None) -> Node:
    if isinstance(structure, list):
        raise InvalidArgumentError(f"`{path}` is a list. Use a tuple: `Dataset.zip(*datasets)`.")
    layout = Layout.of(structure)
    if layout is None:
        return plan_of(structure, f"`{path}`")
    if not layout.keys:
        raise InvalidArgumentError(f"`zip` needs at least one dataset, but `{path}` is empty.")
    components = [_zipped(structure[key], path + layout.step(key)) for key in layout.keys]
    return Zip(layout, tuple(components), name=name)


def _check_listing(elements: Any) -> None:
    """Refuses what Python could iterate over, but not as the user means it."""
    advice = ""
    if isinstance(elements, set | frozenset):
        advice = " Its order differs between processes, so pass `sorted(elements)`."
    elif isinstance(elements, Mapping) or hasattr(elements, "columns"):
        advice = " For the rows of a table, use `from_tensor_slices`."
    elif isinstance(elements, Iterable) and not isinstance(elements, str | bytes):
        return
    kind = type(elements).__name__
    raise InvalidArgumentError(f"`elements` must be a list, not {kind}.{advice}")


def _plans(datasets: Any) -> tuple[Node, ...]:
    if not isinstance(datasets, Iterable) or isinstance(datasets, DatasetBase | Mapping):
        raise InvalidArgumentError(f"`datasets` must be a list, not {type(datasets).__name__}.")
    plans = tuple(plan_of(item, f"`datasets[{index}]`") for index, item in enumerate(datasets))
    if not plans:
        raise InvalidArgumentError("`datasets` must not be empty.")
    return plans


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
        numbers = builtins.range(*bounds)
        dtype, exact = _number_type("output_type", output_type)
        if numbers and not (numbers[0] in exact and numbers[-1] in exact):
            raise InvalidArgumentError(f"{dtype} cannot hold every number of {numbers}.")
        return wrap(sources.Range(numbers.start, numbers.stop, numbers.step, dtype, name=name))

    @staticmethod
    def counter(
        start: int = 0, step: int = 1, dtype: Any = np.int64, name: str | None = None
    ) -> Dataset:
        """Counts without end. A number that `dtype` cannot hold is an error, and never wraps.

        >>> list(hr.Dataset.counter(10, -5).take(3))
        [np.int64(10), np.int64(5), np.int64(0)]
        """
        dtype, exact = _number_type("dtype", dtype)
        start = arguments.integer("start", start, exact[0], exact[-1])
        step = arguments.integer("step", step)
        stop = exact[0] - 1 if step < 0 else exact[-1] + 1
        return wrap(sources.Counter(start, stop, step, dtype, name=name))

    @staticmethod
    def random(
        seed: int | None = None,
        rerandomize_each_iteration: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Gives random int64s from 0 to 2**32 - 1 without end, by default the same in each epoch.

        >>> numbers = hr.Dataset.random(seed=4).take(3)
        >>> list(numbers) == list(numbers)
        True
        """
        again = arguments.flag("rerandomize_each_iteration", rerandomize_each_iteration, False)
        return wrap(sources.Random(Randomness(arguments.seed(seed)), again, name=name))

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
        if type(elements) is not list:  # The usual case is spared the slow checks.
            _check_listing(elements)
        return wrap(sources.InMemory(Rows(list(elements)), name=name))

    @staticmethod
    def from_indexable(
        source: Any,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        *,
        executor: str = "thread",
        seed_globals: bool = False,
        seed: int | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Gives `source[0]` to `source[len(source) - 1]`, through `__getitems__` if it has that.

        The options are those of `map`. For what cannot be pickled, such as an open file, pass a
        function that makes the source. It is called now, and again in each worker process.

        >>> list(hr.Dataset.from_indexable(range(5, 8), num_parallel_calls=2))
        [5, 6, 7]
        """
        options = parallel_options(num_parallel_calls, deterministic)
        where = executor_options(executor, seed_globals, seed)
        items = Items(source)
        indices = sources.Range(0, items.length, 1, np.dtype(np.int64))
        return wrap(Indexable(indices, *options, items, name=name, **where))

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

    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: str | None = None) -> Dataset:
        """Takes one element from each dataset of a tuple or a dict, until the shortest ends.

        >>> letters = hr.Dataset.from_list(["a", "b"])
        >>> list(hr.Dataset.zip({"id": hr.Dataset.counter(), "letter": letters}))
        [{'id': np.int64(0), 'letter': 'a'}, {'id': np.int64(1), 'letter': 'b'}]
        """
        if args and datasets is not None:
            raise InvalidArgumentError("Give `zip` its datasets by position or by name, not both.")
        if datasets is None:
            datasets = args[0] if len(args) == 1 else args
        return wrap(_zipped(datasets, "datasets", name))

    @staticmethod
    def sample_from_datasets(
        datasets: Iterable[Dataset],
        weights: ArrayLike | Dataset | None = None,
        seed: int | None = None,
        stop_on_empty_dataset: bool = False,
        rerandomize_each_iteration: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Mixes datasets at random, in proportion to `weights`, keeping the order within each.

        `weights` may be a dataset with a list of weights for each draw.

        >>> letters = [hr.Dataset.from_list(["a", "b"]), hr.Dataset.from_list(["c"])]
        >>> sorted(hr.Dataset.sample_from_datasets(letters, [0.9, 0.1], seed=0))
        ['a', 'b', 'c']
        """
        plans = _plans(datasets)
        stop = arguments.flag("stop_on_empty_dataset", stop_on_empty_dataset)
        again = arguments.flag("rerandomize_each_iteration", rerandomize_each_iteration, True)
        seeds = Randomness(arguments.seed(seed))
        if isinstance(weights, DatasetBase):
            choices = mixing.WeightedChoices(weights._plan, seeds, again, len(plans))
            return wrap(Choose(plans, choices, stop, name=name))
        given = np.ones(len(plans)) if weights is None else weights
        shares = checked_weights("weights", given, len(plans))
        plans = tuple(compress(plans, shares))
        if len(plans) == 1:
            return wrap(plans[0])
        turns = mixing.Turns(seeds, again, shares[shares > 0])
        return wrap(mixing.Mix(plans, turns, stop, name=name))

    @staticmethod
    def choose_from_datasets(
        datasets: Iterable[Dataset],
        choice_dataset: Dataset,
        stop_on_empty_dataset: bool = True,
        name: str | None = None,
    ) -> Dataset:
        """Takes each element from the dataset whose index is next in `choice_dataset`.

        >>> letters = [hr.Dataset.from_list(["a", "b"]), hr.Dataset.from_list(["c"])]
        >>> list(hr.Dataset.choose_from_datasets(letters, hr.Dataset.from_list([0, 1, 0])))
        ['a', 'c', 'b']
        """
        plans, choices = _plans(datasets), plan_of(choice_dataset, "`choice_dataset`")
        stop = arguments.flag("stop_on_empty_dataset", stop_on_empty_dataset)
        return wrap(Choose(plans, choices, stop, name=name))
