"""One rank's share, and handing batches to a device, beside each library's way to do so."""

from typing import Any

from benchmarks.operators import ARRAYS, BATCH, operator_jobs, serial


def _distributed_loader(data: Any) -> Any:
    from torch.utils.data import DataLoader, DistributedSampler

    return DataLoader(data, BATCH, sampler=DistributedSampler(data, 2, 1, shuffle=False))


def _grain_padded(dataset: Any) -> Any:
    return dataset[1::2].map(lambda element: element | {"valid": True})


def _on_jax(dataset: Any) -> Any:
    import jax

    return dataset.batch(BATCH).prefetch_to_device(jax.devices()[0])


def _grain_on_jax(dataset: Any) -> Any:
    import grain
    import jax

    return grain.experimental.device_put(serial(dataset).batch(BATCH), jax.devices()[0])


JOBS = [
    *operator_jobs(
        "distribute",
        lambda ds: ds.distribute(2, 1),
        tf_data=lambda ds: ds.shard(2, 1),
        grain=lambda ds: ds[1::2],
        torch=_distributed_loader,
        interfaces=["next", "batched", "indexed"],
    ),
    *operator_jobs(
        "distribute-padded",
        lambda ds: ds.distribute(2, 1, "pad"),
        grain=_grain_padded,
        interfaces=["next", "batched", "indexed"],
    ),
    *operator_jobs(
        "prefetch_to_device", _on_jax, grain=_grain_on_jax, kinds=ARRAYS, interfaces=["next"]
    ),
]
