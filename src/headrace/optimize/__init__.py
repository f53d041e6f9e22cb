"""Plan-to-plan rewrites, which change how fast a plan runs and nothing else."""
