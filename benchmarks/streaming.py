"""Times `kunbatch run` on Alpha158 as a whole process, and shows its peak memory as the history grows."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kunbatch.demo import write_market
from kunbatch.memory import show_size

CONFIG = Path(__file__).parent.parent / "configs" / "alpha158.yaml"


def measure(folder: Path, symbols: int, days: int, options: list[str]) -> str:
    write_market(folder / "bars", symbols, days)
    paths = ["--input", str(folder / "bars"), "--output", str(folder / "out")]
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "kunbatch", "run", str(CONFIG), *paths, *options])
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit("the run failed")
    size = sum(path.stat().st_size for path in (folder / "out").iterdir())
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{days:>6,} days by {symbols:,} symbols: {seconds:.1f} s, wrote {show_size(size)}, peak {show_size(peak)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", default="cuda")
    parser.add_argument("--memory", default="2GB")
    parser.add_argument("--days", type=int, nargs="+", default=[252, 2520])
    parser.add_argument("--symbols", type=int, default=5000)
    parser.add_argument("--folder", type=Path, help="where the bars and factors go; default: the temporary folder")
    args = parser.parse_args()

    # The first, of one day, only fills the kernel cache.
    lines = []
    for days in (1, *args.days):
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            lines.append(measure(Path(folder), args.symbols, days, ["--engine", args.engine, "--memory", args.memory]))
    print(*lines[1:], sep="\n")


if __name__ == "__main__":
    main()
