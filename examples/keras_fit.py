"""Trains a Keras classifier with `fit`, on batches that are shuffled and augmented each epoch.

It runs on JAX, or on the back end that `KERAS_BACKEND` names. The data is scikit-learn's copy of
the UCI handwritten digits (Alpaydin and Kaynak).
"""

import os

import numpy as np
from sklearn.datasets import load_digits

import headrace as hr

os.environ.setdefault("KERAS_BACKEND", "jax")
import keras


def add_noise(image, label, rng):
    return image + 0.1 * rng.standard_normal(64, np.float32), label


def main():
    images, labels = load_digits(return_X_y=True)
    digits = hr.Dataset.from_tensor_slices((images.astype(np.float32) / 16, labels))
    train, test = digits.split([0.8, 0.2], seed=0)
    train = train.global_shuffle(seed=0).random_map(add_noise, seed=0).batch(64).prefetch()

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(10, "softmax")])
    model.compile(
        keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    history = model.fit(
        train.to_keras(), validation_data=test.batch(512).to_keras(), epochs=5, verbose=2
    ).history
    print(f"On the {keras.backend.backend()} back end: {history['val_accuracy'][-1]:.1%} accurate")


if __name__ == "__main__":
    main()
