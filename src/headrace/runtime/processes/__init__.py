"""Worker processes, for functions that hold the GIL.

`remote` is a stage's side and `host` a worker's. They exchange requests and replies that hold
nothing but bytes, and know nothing of where the other runs. `pool`, `child` and `channel` carry
those to processes on this machine.
"""
