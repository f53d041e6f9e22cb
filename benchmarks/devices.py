"""Whether the copy to a GPU overlaps the step: `python -m benchmarks.devices torch|jax BATCH`."""

import statistics
import sys
import time

import numpy as np

import headrace as hr

STEPS, ROUNDS = 60, 5
SIDE, PRODUCTS = 8192, 8


def torch_parts():
    import torch

    weights = torch.full((SIDE, SIDE), 1 / SIDE, dtype=torch.bfloat16, device="cuda")

    def step(batch):
        state = weights + batch.max()
        for _ in range(PRODUCTS):
            state = state @ weights
        return state[0, 0].item()

    return "cuda", lambda batch: torch.from_numpy(batch).to("cuda"), step


def jax_parts():
    import jax

    weights = jax.numpy.full((SIDE, SIDE), 1 / SIDE, "bfloat16")

    @jax.jit
    def step(batch, weights):
        state = weights + batch.max()
        for _ in range(PRODUCTS):
            state = state @ weights
        return state.max()

    return jax.devices("gpu")[0], jax.device_put, lambda batch: step(batch, weights).item()


def milliseconds_per_step(batches, step):
    batches = iter(batches)
    step(next(batches))
    start = time.perf_counter()
    for _ in range(STEPS):
        step(next(batches))
    return 1e3 * (time.perf_counter() - start) / STEPS


def main(framework, batch_size):
    device, put, step = {"torch": torch_parts, "jax": jax_parts}[framework]()
    images = np.random.default_rng(0).integers(256, size=(1024, 224, 224, 3), dtype=np.uint8)
    batches = hr.Dataset.from_tensor_slices(images).repeat().batch(batch_size)
    resident = put(images[:batch_size])
    loops = {
        "the step alone": lambda: [resident] * (STEPS + 1),
        "prefetch, and a copy in the loop": lambda: map(put, batches.prefetch()),
        "prefetch_to_device": lambda: batches.prefetch_to_device(device),
        "prefetch, then prefetch_to_device": lambda: batches.prefetch().prefetch_to_device(device),
    }
    times = {name: [] for name in loops}
    for _ in range(ROUNDS):
        for name, loop in loops.items():
            times[name].append(milliseconds_per_step(loop(), step))
        times.setdefault("making a batch, alone", []).append(milliseconds_per_step(batches, len))
    for name, found in times.items():
        print(f"{name:<34} {statistics.median(found):6.2f} ms ({min(found):.2f}-{max(found):.2f})")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
