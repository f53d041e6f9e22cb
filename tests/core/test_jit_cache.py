from support import run_python

KERNEL = """
from headrace.core.jit import kernel
from constants import OFFSET
from helpers import helper

@kernel
def add():
    return helper() + OFFSET
"""
HELPER = "from headrace.core.jit import inline\n@inline\ndef helper():\n    return {}\n"


def test_a_cached_kernel_is_renewed_when_what_it_imports_changes(tmp_path):
    """Otherwise it loads without the modules that only compiling needs."""
    (tmp_path / "kernels.py").write_text(KERNEL)
    code = """
        import sys
        sys.path.insert(0, sys.argv[1])
        from kernels import add
        print(add(), len(add.stats.cache_hits), "numba.np.linalg" in sys.modules)
    """
    for value, offset, hits in (1, 10, 0), (1, 10, 1), (2, 10, 0), (2, 20, 0):
        (tmp_path / "helpers.py").write_text(HELPER.format(value))
        (tmp_path / "constants.py").write_text(f"OFFSET = {offset}")
        cache = str(tmp_path / "cache")
        printed = run_python(code, tmp_path, PYTHONDONTWRITEBYTECODE="1", NUMBA_CACHE_DIR=cache)
        assert printed.split() == [str(value + offset), str(hits), str(not hits)]
