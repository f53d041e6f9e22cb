"""Keeps the C allocator from returning each large array's pages to the system."""

from functools import cache

import numpy as np


@cache
def keep_freed_blocks() -> None:
    """Frees one large, untouched block, as most programs that use NumPy do sooner or later.

    glibc then raises its thresholds to that size. Until it has, it unmaps every freed array of
    over 128 KiB and faults in the next page by page, which is several times slower than filling
    it. This costs no memory, and does nothing under other allocators or explicit settings.
    """
    np.empty(31 << 20, np.uint8)
