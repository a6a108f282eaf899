"""What scheduling and tracking cost a trial: `python benchmarks/overhead.py [TRIALS]...`.

The trials are one epoch of colored digits each, in four cells, and their own work is counted too.
"""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

NCRAY = [sys.executable, "-m", "ncray"]


def help_seconds() -> float:
    start = time.perf_counter()
    subprocess.run([*NCRAY, "--help"], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def watch(command: psutil.Popen) -> dict[str, float]:
    """The highest resident megabytes of the command and of Ray's driver, while trials run."""
    peaks = {"the command": 0.0, "Ray's driver": 0.0}
    while command.poll() is None:
        with contextlib.suppress(psutil.Error):
            for driver in command.children():
                if "ncray.runner.ray.driver" in driver.cmdline():
                    for name, process in zip(peaks, (command, driver), strict=True):
                        peaks[name] = max(peaks[name], process.memory_info().rss / 1e6)
        time.sleep(0.5)
    return peaks


def measure(trials: int, scratch: Path) -> None:
    sweep = {"datasets": "colored_digits", "bias_ratios": ["2%", "5%"], "methods": ["vanilla", "etf_debias"]}
    file, out = scratch / "sweep.yaml", scratch / "out"
    file.write_text(json.dumps(sweep | {"seeds": list(range(trials // 4)), "train": {"epochs": 1}}))
    start = time.time()
    with (scratch / "log").open("w") as log:
        command = psutil.Popen([*NCRAY, "run", file, "--local", "--out", out], stdout=log, stderr=log)
        peaks = watch(command)
    end = time.time()
    if command.returncode:
        sys.exit((scratch / "log").read_text())
    ends = sorted(path.stat().st_mtime for path in out.glob("trials/*/result.json"))
    print(f"{len(ends)} trials on {psutil.cpu_count()} cores: {(end - start) / len(ends):.3f} s each in all")
    print(f"  {ends[0] - start:.1f} s until the first had ended, and {end - ends[-1]:.1f} s after the last")
    print(f"  between those, {(ends[-1] - ends[0]) / (len(ends) - 1):.3f} s a trial")
    print("  " + ", ".join(f"{name} {megabytes:.0f} MB" for name, megabytes in peaks.items()))


def main() -> None:
    print(f"ncray --help: {statistics.median(help_seconds() for _ in range(9)):.2f} s")
    for trials in map(int, sys.argv[1:] or (100, 1000)):
        with tempfile.TemporaryDirectory() as scratch:
            measure(trials, Path(scratch))


if __name__ == "__main__":
    main()
