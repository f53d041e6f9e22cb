"""The methods that work on each element."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from headrace.core import arguments
from headrace.core.arguments import AUTOTUNE
from headrace.core.errors import InvalidArgumentError
from headrace.core.seeds import Randomness
from headrace.dataset.base import DatasetBase, PlanMaker, plan_of, wrap
from headrace.formats.example.features import Feature
from headrace.formats.example.parser import checked_features
from headrace.ops.elementwise import EXECUTORS
from headrace.ops.filter import Filter
from headrace.ops.interleave import DEFAULT_CYCLE_LENGTH, MAX_CYCLE_LENGTH, FlatMap, Interleave
from headrace.ops.map import Map, RandomMap
from headrace.ops.parse import ParseExample
from headrace.runtime.cluster.session import import_ray

if TYPE_CHECKING:
    from headrace.dataset import Dataset


def parallel_options(num_parallel_calls: Any, deterministic: Any) -> tuple[int | None, bool | None]:
    ordered = None if deterministic is None else arguments.flag("deterministic", deterministic)
    return arguments.parallelism(num_parallel_calls), ordered


def executor_options(executor: Any, seed_globals: Any, seed: Any) -> dict[str, Any]:
    """The keyword arguments of an `Elementwise` node. `seed` is only for `seed_globals`."""
    executor = arguments.choice("executor", executor, EXECUTORS)
    if executor == "process" and os.name != "posix":
        raise InvalidArgumentError('`executor="process"` needs Linux or macOS.')
    if executor == "ray":
        import_ray()
    if not arguments.flag("seed_globals", seed_globals):
        if seed is not None:
            raise InvalidArgumentError(
                "`seed` has no effect without `seed_globals=True`. To give a function a seeded "
                "generator, use `random_map`."
            )
        return {"executor": executor}
    if executor == "thread":
        raise InvalidArgumentError(
            '`seed_globals=True` needs `executor="process"`, since threads share the global '
            "random generators with each other and with the training loop."
        )
    return {"executor": executor, "global_seeds": Randomness(arguments.seed(seed))}


def cycle_length_of(name: str, value: Any) -> int:
    if value is None or arguments.tunable(name, value) == AUTOTUNE:
        return DEFAULT_CYCLE_LENGTH
    return arguments.integer(name, value, maximum=MAX_CYCLE_LENGTH)


def _unless_automatic(name: str, value: Any, minimum: int) -> int | None:
    number = AUTOTUNE if value is None else arguments.tunable(name, value, minimum)
    return None if number == AUTOTUNE else number


class ElementMethods(DatasetBase):
    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        synchronous: bool | None = None,
        use_unbounded_threadpool: bool = False,
        name: str | None = None,
        *,
        vectorized: bool = False,
        executor: str = "thread",
        seed_globals: bool = False,
        seed: int | None = None,
    ) -> Dataset:
        """Applies a function to each element. A plain tuple is spread over its arguments.

        `num_parallel_calls` is a number of threads, or `hr.AUTOTUNE`. A `vectorized` function gets
        and returns a batch of any size, and must treat each of its elements on its own.

        `executor="process"` runs the function in worker processes, by default one for each core.
        `"ray"` does so on a Ray cluster. With either, `seed_globals` seeds `random`, NumPy and
        PyTorch before each call, from `seed`, the epoch and the element's position.

        tf.data's `synchronous` and `use_unbounded_threadpool` ask for what holds here anyway: a map
        is parallel only if told to be, and then has threads of its own.

        >>> list(hr.Dataset.from_list([(1, 2), (3, 4)]).map(lambda a, b: a + b))
        [3, 7]
        """
        options = parallel_options(num_parallel_calls, deterministic)
        function = arguments.function("map_func", map_func)
        vectorized = arguments.flag("vectorized", vectorized)
        where = executor_options(executor, seed_globals, seed)
        node = Map(self._plan, *options, function, vectorized, name=name, **where)
        arguments.flag("use_unbounded_threadpool", use_unbounded_threadpool)
        if arguments.flag("synchronous", synchronous, default=False) and node.parallel:
            raise InvalidArgumentError("A map with `synchronous=True` cannot be parallel.")
        return wrap(node)

    def random_map(
        self,
        map_func: Callable[..., Any],
        seed: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        *,
        executor: str = "thread",
        seed_globals: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """As `map`, with a NumPy `Generator` as the function's last argument.

        Its numbers depend only on the seed, the epoch and the element's position.

        >>> noisy = hr.Dataset.range(3).random_map(lambda x, rng: x + rng.random(), seed=0)
        >>> list(noisy.iterator(epoch=7)) == list(noisy.iterator(epoch=7))
        True
        """
        options = parallel_options(num_parallel_calls, deterministic)
        function = arguments.function("map_func", map_func)
        where = executor_options(executor, seed_globals, seed if seed_globals else None)
        seeds = where.get("global_seeds") or Randomness(arguments.seed(seed))
        return wrap(RandomMap(self._plan, *options, function, seeds, name=name, **where))

    def filter(
        self, predicate: Callable[..., Any], name: str | None = None, *, vectorized: bool = False
    ) -> Dataset:
        """Keeps the elements for which the predicate is true.

        A `vectorized` predicate gets a batch, and returns one value for each of its elements.

        >>> list(hr.Dataset.from_list([1, 2, 3]).filter(lambda x: x != 2))
        [1, 3]
        """
        predicate = arguments.function("predicate", predicate)
        vectorized = arguments.flag("vectorized", vectorized)
        return wrap(Filter(self._plan, predicate, vectorized, name=name))

    def flat_map(self, map_func: Callable[..., Dataset], name: str | None = None) -> Dataset:
        """Makes a dataset of each element, and gives their elements one dataset after another.

        >>> list(hr.Dataset.from_list(["ab", "c"]).flat_map(lambda s: hr.Dataset.from_list([*s])))
        ['a', 'b', 'c']
        """
        return wrap(FlatMap(self._plan, PlanMaker("map_func", map_func), name=name))

    def interleave(
        self,
        map_func: Callable[..., Dataset],
        cycle_length: int | None = None,
        block_length: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
        *,
        buffer_output_elements: int | None = None,
        prefetch_input_elements: int | None = None,
    ) -> Dataset:
        """Makes a dataset of each element, and takes `block_length` from `cycle_length` in turn.

        The cycle is 16 by default, on every machine. With `num_parallel_calls`, each dataset runs
        `buffer_output_elements` ahead, and `prefetch_input_elements` more are opened early.

        >>> words = hr.Dataset.from_list(["ab", "cd"])
        >>> list(words.interleave(lambda word: hr.Dataset.from_list([*word]), cycle_length=2))
        ['a', 'c', 'b', 'd']
        """
        node = Interleave(
            self._plan,
            PlanMaker("map_func", map_func),
            cycle_length_of("cycle_length", cycle_length),
            1 if block_length is None else arguments.integer("block_length", block_length, 1),
            *parallel_options(num_parallel_calls, deterministic),
            _unless_automatic("buffer_output_elements", buffer_output_elements, 1),
            _unless_automatic("prefetch_input_elements", prefetch_input_elements, 0),
            name=name,
        )
        return wrap(node)

    def parse_example(
        self,
        features: Mapping[str, Feature] | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Parses serialized `tf.train.Example`s, before or after `batch`.

        Without `features`, they are inferred from the start of the files, as
        `hr.io.infer_features` does, and a key that is met only later is an error.

        >>> records = hr.Dataset.from_list([hr.io.encode_example({"label": 7})])
        >>> list(records.parse_example({"label": hr.io.FixedLenFeature([], np.int64)}))
        [{'label': np.int64(7)}]
        """
        options = parallel_options(num_parallel_calls, deterministic)
        checked = None if features is None else checked_features(features)
        return wrap(ParseExample(self._plan, *options, checked, name=name))

    def apply(self, transformation_func: Callable[[Dataset], Dataset]) -> Dataset:
        """Applies a function from dataset to dataset, without breaking a chain of methods.

        >>> len(hr.Dataset.range(9).apply(lambda dataset: dataset.take(2)))
        2
        """
        result = arguments.function("transformation_func", transformation_func)(self)
        return wrap(plan_of(result, "The result of `transformation_func`"))
