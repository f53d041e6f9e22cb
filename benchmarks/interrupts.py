"""Times how long a program takes to end after Ctrl-C in a slow function. The target is 2 seconds.

Run `python -m benchmarks.interrupts`.
"""

import signal
import subprocess
import sys
import time

_PROGRAM = """
import os, time, headrace as hr
{start}
def slow(x):
    os.write(1, b"inside\\n")
    {work}
list(hr.Dataset.range(100).map(slow, {options}).batch(2).prefetch())
"""
_WORK = {"waiting": "time.sleep(600)", "computing": "while True: pass"}
_EXECUTORS = {
    "1 thread": ("", "None"),
    "16 threads": ("", "16"),
    "processes": ("", "2, executor='process'"),
    "Ray": ("hr.start_local_ray(num_cpus=2)", "2, executor='ray'"),
}


def seconds_to_end(code: str) -> float:
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-u", "-c", code], **pipes) as process:
        next(line for line in process.stdout if b"inside" in line)
        time.sleep(1)
        start = time.perf_counter()
        process.send_signal(signal.SIGINT)
        process.wait()
        return time.perf_counter() - start


if __name__ == "__main__":
    for executor, (start, options) in _EXECUTORS.items():
        for name, work in _WORK.items():
            seconds = seconds_to_end(_PROGRAM.format(start=start, work=work, options=options))
            print(f"{executor:<12}{name:<12}{seconds:5.2f} s", flush=True)
