"""Finds out which of a job's processes this one is."""

import os
import sys

from headrace.core.errors import InvalidArgumentError

# Of torchrun, Open MPI, MPICH and Slurm. Slurm is last, since it may have started the others.
_VARIABLES = (
    ("WORLD_SIZE", "RANK"),
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_NTASKS", "SLURM_PROCID"),
)


def find_ranks() -> tuple[int, int] | None:
    """The number of ranks and this one, or None outside a job. It imports no framework."""
    torch, jax = sys.modules.get("torch.distributed"), sys.modules.get("jax")
    if torch and torch.is_available() and torch.is_initialized():
        return torch.get_world_size(), torch.get_rank()
    # Asked any earlier, JAX would start its back end, and could no longer join a job.
    if jax and jax.distributed.is_initialized():
        return jax.process_count(), jax.process_index()
    for size_name, rank_name in _VARIABLES:
        size, rank = os.environ.get(size_name), os.environ.get(rank_name, "")
        if (
            not size
            or (size == "1" and not rank)
            or (size_name == "SLURM_NTASKS" and _outside_srun())
        ):
            continue
        if not (size.isdecimal() and rank.isdecimal() and int(rank) < int(size)):
            raise InvalidArgumentError(
                f"{rank_name}={rank!r} is not a rank of {size_name}={size!r}. Call `distribute` "
                "once the process group has started, or give it `num_replicas` and `rank`."
            )
        return int(size), int(rank)
    return None


def _outside_srun() -> bool:
    """A batch script has the job's variables, and is itself only one process."""
    in_script = "SLURM_JOB_ID" in os.environ and "SLURM_STEP_ID" not in os.environ
    return in_script or "SLURM_PROCID" not in os.environ
