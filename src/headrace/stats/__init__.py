"""Statistics and profiles: what a pipeline measured, and the ways to look at it."""
