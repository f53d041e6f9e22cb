"""Image files to pixels. `decoding` needs the `image` extra, and `resampling` loads Numba."""
