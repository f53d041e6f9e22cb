"""Presents a plan as a `tf.data.Dataset`."""

from collections.abc import Iterator as PythonIterator
from typing import Any

import numpy as np

from headrace.core.components import map_components
from headrace.core.errors import InvalidArgumentError
from headrace.core.extras import require
from headrace.core.node import INFINITE, Node
from headrace.core.ownership import is_instance_of
from headrace.core.ragged import Ragged
from headrace.core.spec import Spec, check_value, dtype_name
from headrace.core.stacking import as_array
from headrace.core.structure import leaves, map_leaves
from headrace.integrations.arrays import is_numeric, unmasked
from headrace.iterator import Iterator
from headrace.ops.single import observe


def tf_dataset(plan: Node) -> Any:
    tf = require("tensorflow", "tensorflow", "`to_tensorflow`")
    specs = map_leaves(_certain, plan.spec(observe))
    # A spec does not tell a ragged or sparse leaf from a dense one, but an element does.
    with Iterator(plan, epoch=0) as elements:
        sample = dict(leaves(next(elements, None)))
    signature = map_components(
        lambda spec, path: _type_spec(tf, spec, sample.get(path), path), specs, {}
    )

    def generate() -> PythonIterator[Any]:
        with Iterator(plan, epoch=None) as elements:
            for element in elements:
                check_value(specs, element)  # TensorFlow would cast to the signature, unchecked.
                yield map_components(lambda leaf, path: _value(tf, leaf, path), element, {})

    dataset = tf.data.Dataset.from_generator(generate, output_signature=signature)
    if plan.size is None:
        return dataset
    size = tf.data.INFINITE_CARDINALITY if plan.size == INFINITE else plan.size
    return dataset.apply(tf.data.experimental.assert_cardinality(size))


def _certain(spec: Spec) -> Spec:
    """One element says nothing about the sizes of the next."""
    return spec.with_shape([None] * len(spec.shape)) if spec.observed else spec


def _is_sparse(leaf: Any) -> bool:
    return is_instance_of(leaf, "scipy.sparse", "sparray")


def _type_spec(tf: Any, spec: Spec, sample: Any, path: str) -> Any:
    if isinstance(spec.dtype, type):
        dtype = tf.string
    elif not is_numeric(spec.dtype):
        raise InvalidArgumentError(
            f"{path} is of dtype {dtype_name(spec.dtype)}, which TensorFlow cannot hold. "
            "Turn it into numbers, bytes or text with `map`, or leave it out."
        )
    else:
        dtype = tf.as_dtype(spec.dtype)
    if isinstance(sample, Ragged):
        form = tf.type_spec_from_value(_value(tf, sample, path))
        return tf.RaggedTensorSpec(spec.shape, dtype, form.ragged_rank)
    return (tf.SparseTensorSpec if _is_sparse(sample) else tf.TensorSpec)(spec.shape, dtype)


def _value(tf: Any, leaf: Any, path: str) -> Any:
    if isinstance(leaf, Ragged):
        splits = leaf.row_splits.astype(np.int64, copy=False)
        values = _value(tf, leaf.values, path)
        return tf.RaggedTensor.from_row_splits(values, splits, validate=False)
    if _is_sparse(leaf):
        entries = leaf.tocoo()
        entries.sum_duplicates()  # This sorts them as well, which TensorFlow relies on.
        return tf.SparseTensor(
            np.stack(entries.coords, 1, dtype=np.int64), entries.data, leaf.shape
        )
    array = as_array(unmasked(leaf, path, "TensorFlow"), path)
    return tf.constant(array, tf.string) if array.dtype == object else array
