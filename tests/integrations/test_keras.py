"""Keras fixes its back end on import, so each back end runs the checks in a process of its own."""

import os
import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import headrace as hr

from support import ints

EXAMPLE = Path(__file__).parents[2] / "examples" / "keras_fit.py"


def _model(keras):
    """Its metric is a hash of the targets, in the order in which it trained on them."""

    class Digest(keras.Metric):
        def __init__(self):
            super().__init__(name="digest")
            self.value = self.add_variable((), "zeros")

        def update_state(self, targets, *_, **__):
            self.value.assign((self.value * 31 + keras.ops.sum(targets)) % 9973)

        def result(self):
            return self.value.value

    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.0), "mse", metrics=[Digest()])
    return model


def _digest(batches):
    value = 0
    for batch in batches:
        value = (value * 31 + int(batch[1].sum())) % 9973
    return value


def _batches(*, known=True):
    pairs = hr.Dataset.from_tensor_slices((np.ones((22, 1)), np.arange(22)))
    return (pairs if known else pairs.filter(lambda x, y: True)).shuffle(22, seed=0).batch(4)


def _check(keras):
    model = _model(keras)

    def fit(dataset, **options):
        return model.fit(dataset.to_keras(), verbose=0, **options).history

    # The first `fit` looks at a batch to build the model, and must see the same epochs as the next.
    epochs = [_digest(_batches().iterator(epoch)) for epoch in range(3)]
    assert len(set(epochs)) == 3
    for known in True, False:
        dataset = _batches(known=known).prefetch()
        history = fit(dataset, epochs=2, validation_data=_batches(known=known).to_keras())
        assert history["digest"] == history["val_digest"] == epochs[:2], (known, history)
        assert fit(dataset)["digest"] == epochs[2:]
        dataset.set_epoch(1)
        assert fit(dataset, initial_epoch=1, epochs=3)["digest"] == epochs[1:]

    steps = list(_batches().repeat().take(8))
    found = fit(_batches().repeat(), epochs=2, steps_per_epoch=4)["digest"]
    assert found == [_digest(steps[:4]), _digest(steps[4:])]
    inputs = hr.Dataset.from_tensor_slices(np.arange(6.0)[:, None]).batch(4)
    predicted = model.predict(inputs.to_keras(), verbose=0)
    assert ints(predicted) == ints(model.predict(np.arange(6.0)[:, None], verbose=0))

    batches = list(_batches())
    given = batches[:2]
    lengthen = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: given.extend(batches[2:]))
    found = fit(hr.Dataset.from_generator(lambda: given), epochs=2, callbacks=[lengthen])
    assert found["digest"] == [_digest(batches[:2]), _digest(batches)]

    for name, value in {"class_weight": {0: 2.0}, "sample_weight": np.ones(22), "y": [0]}.items():
        with pytest.raises(hr.InvalidArgumentError, match=f"would ignore `{name}`"):
            fit(_batches(), **{name: value})

    for target, message in [
        (np.array([2**40]), r"element\[1\] holds 1099511627776, which does not fit in int32"),
        (np.ma.array([1], mask=[True]), r"element\[1\] has missing values"),
    ]:
        with pytest.raises(hr.InvalidArgumentError, match=message):
            _model(keras).fit(hr.Dataset.from_list([(np.ones((1, 1)), target)]).to_keras())


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_fit_and_the_example(backend, tmp_path):
    if not find_spec("keras") or not find_spec(backend):
        pytest.skip(f"needs Keras and {backend}")
    path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    environment = {"KERAS_BACKEND": backend, "KERAS_HOME": str(tmp_path), "PYTHONPATH": path}
    environment["OMP_NUM_THREADS"] = "1"  # More would spin on a busy machine.
    done = subprocess.run(
        [sys.executable, __file__], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert f"On the {backend} back end" in done.stdout
    assert float(done.stdout.rpartition("%")[0].split()[-1]) > 90


if __name__ == "__main__":
    _check(__import__("keras"))
    runpy.run_path(str(EXAMPLE), run_name="__main__")
