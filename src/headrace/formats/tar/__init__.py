"""Tar archives, read as WebDataset's samples."""
