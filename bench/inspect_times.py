"""Times `fatlink ls` and `extract` beside cuobjdump on one library. bench/inspect calls this."""

import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROUNDS = 3
OUT = Path("out")
Command = list[str]


def run(command: Command) -> tuple[float, int]:
    """Runs a command in an empty folder, whose set-up is not timed. Returns milliseconds and exit status."""
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    start = time.perf_counter()
    status = subprocess.run(command, cwd=OUT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).returncode
    return 1000 * (time.perf_counter() - start), status


def milliseconds(command: Command) -> float:
    elapsed, status = run(command)
    if status != 0:
        raise SystemExit(f"{command} failed")
    return elapsed


def peak_resident(command: Command) -> int:
    """Peak resident memory in megabytes, including the pages of mapped files."""
    milliseconds(["time", "-f", "%M", "-o", "../peak", *command])
    return int(Path("peak").read_text()) // 1024


def private_limit(command: Command) -> int:
    """The lowest `ulimit -d` tried, in megabytes, that the command runs in. Mapped input is exempt."""
    for limit in [8, 16, 24, 32, 64, 128, 256, 384, 512, 1024, 2048]:
        # A process that runs out of memory while it reports an error can hang.
        if run(["timeout", "--signal=KILL", "20", "prlimit", "--core=0", f"--data={limit << 20}", *command])[1] == 0:
            return limit
    raise SystemExit(f"{command} failed")


def main() -> None:
    name, library, cuobjdump = sys.argv[1:]
    # Without -all, cuobjdump would pass over relocatable code that fatlink reads.
    pairs: list[tuple[Command, Command]] = [
        (["ls", "--all"], ["-lelf"]),
        (["extract", "--format", "cubin", "-o", "."], ["-xelf", "all"]),
        (["ls", "--kernels"], ["-res-usage"]),
    ]
    print("| library | work | cuobjdump | resident | fatlink | resident | private, at most | speed-up |")
    print("|---|---|---|---|---|---|---|---|")
    for our_args, their_args in pairs:
        ours, theirs = ["fatlink", *our_args, library], [cuobjdump, "-all", *their_args, library]
        # These runs also warm the page cache. The timed runs alternate, so that drift affects both tools.
        our_peak, their_peak = peak_resident(ours), peak_resident(theirs)
        rounds = [(milliseconds(ours), milliseconds(theirs)) for _ in range(ROUNDS)]
        mine, peer = map(statistics.median, zip(*rounds))
        print(
            f"| {name} | `{their_args[0]}` | {peer:,.0f} ms | {their_peak:,} MB | {mine:,.1f} ms | {our_peak:,} MB "
            f"| {private_limit(ours)} MB | **{peer / mine:.1f}x** |",
            flush=True,
        )
    shutil.rmtree(OUT)


if __name__ == "__main__":
    main()
