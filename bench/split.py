"""Times split device LTO beside LLVM's wrapper, and compares the kernels with those of a whole link."""

import argparse
import json
import os
import re
import resource
import shlex
import shutil
import statistics
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import split_workloads
from link import CORES, Command, call
from split_workloads import Program
from workloads import ROOT, run

HIP, TABLE = "hip", "table"
OPENMP_GPUS = ["gfx90a", "sm_80"]
RESOURCES = {"registers": "registers", "scalar_registers": "scalar registers", "stack": "stack", "shared": "LDS"}
PROGRAMS: dict[str, Callable[[], Program]] = {
    **{f"omp-{gpu}": partial(split_workloads.openmp, gpu, 12) for gpu in OPENMP_GPUS},
    HIP: split_workloads.rocprim,
    TABLE: split_workloads.pointer_table,
    **{f"omp-{gpu}-{count}": partial(split_workloads.openmp, gpu, count) for gpu in OPENMP_GPUS for count in [6, 24]},
}
Kernels = dict[str, dict[str, int]]


@cache
def program(name: str) -> Program:
    """Builds a program's inputs, and leaves its link in NAME.cmd to be run by hand."""
    built = PROGRAMS[name]()
    Path(f"{name}.cmd").write_text(shlex.join(["fatlink-ld", *built.args]) + "\n")
    return built


def command(link: Program, wrapper: Command, output: str) -> Command:
    args = [output if arg == split_workloads.OUTPUT else arg for arg in link.args]
    return ["env", f"PATH={link.tools}:{os.environ['PATH']}", *wrapper, *args]


def llvm_command(link: Program) -> Command:
    return command(link, ["clang-linker-wrapper", f"--wrapper-jobs={CORES}"], "out/llvm")


def seconds(line: Command) -> float:
    start = time.perf_counter()
    call(line)
    return time.perf_counter() - start


@dataclass
class Run:
    """One link by fatlink."""

    seconds: float
    output: Path
    # The seconds that each shard's tools took. A shard found in the cache is absent.
    shards: dict[str, float]


def run_fatlink(link: Program, output: str, *options: str) -> Run:
    elapsed = seconds(command(link, ["fatlink-ld", "--wrapper-time-trace=out/trace", *options], output))
    shards: dict[str, float] = {}
    for span in json.loads(Path("out/trace").read_text())["traceEvents"]:
        if match := re.fullmatch(r"(?:clang[^:]*|ptxas): (\S+ shard .+)", span["name"]):
            shards[match[1]] = shards.get(match[1], 0) + span["dur"] / 1e6
    return Run(elapsed, Path(output), shards)


def descendants(pid: int) -> Iterator[int]:
    with suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                for child in map(int, (task / "children").read_text().split()):
                    yield child
                    yield from descendants(child)


def llvm_chain(link: Program) -> tuple[float, list[float]]:
    """The CPU seconds of LLVM's whole link, and of each thread that generates a partition's code.

    lld's time trace leaves those threads out, so their CPU clocks are read while it runs. On one core, lld hands out every
    partition before a thread is free to take a second one.
    """

    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = spent()
    threads: dict[Path, float] = {}
    with subprocess.Popen(["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), *llvm_command(link)]) as process:
        while process.poll() is None:
            for pid in descendants(process.pid):
                with suppress(OSError):
                    for task in Path(f"/proc/{pid}/task").iterdir():
                        if (task / "comm").read_text().startswith("llvm-worker"):
                            threads[task] = int((task / "schedstat").read_text().split()[0]) / 1e9
            time.sleep(0.02)
    if process.returncode != 0:
        raise SystemExit("clang-linker-wrapper failed")
    if not threads:
        raise SystemExit("found no thread of lld's that generates code")
    return spent() - before, list(threads.values())


def kernels(path: Path) -> Kernels:
    (image,) = json.loads(run("fatlink", "ls", "--kernels", "--json", path))
    names = Counter(kernel["name"] for kernel in image["kernels"])
    if not names or max(names.values()) > 1:
        raise SystemExit(f"{path} has no kernels, or has one twice")
    return {kernel["name"]: {key: kernel[key] or 0 for key in RESOURCES} for kernel in image["kernels"]}


def row(name: str, theirs: float, mine: float, note: str) -> str:
    return f"| {name} | {theirs:.1f} s | {mine:.2f} s | **{theirs / mine:.2f}x** | {note} |"


class Benchmark:
    """Each method that yields makes rows of a table. Rows share the cold links that they have in common."""

    def __init__(self, rounds: int) -> None:
        self.rounds = rounds
        self.llvm_seconds: dict[str, float] = {}
        self.runs: dict[tuple[str, str], Run] = {}
        self.worse: list[str] = []

    def llvm(self, name: str) -> float:
        if name not in self.llvm_seconds:
            self.llvm_seconds[name] = min(seconds(llvm_command(program(name))) for _ in range(self.rounds))
        return self.llvm_seconds[name]

    def fatlink(self, name: str, split: str = "auto") -> Run:
        if (name, split) not in self.runs:
            runs = [run_fatlink(program(name), f"out/{name}-{split}", f"--device-split={split}") for _ in range(self.rounds)]
            self.runs[name, split] = min(runs, key=lambda one: one.seconds)
        return self.runs[name, split]

    def cold(self, name: str) -> Iterator[str]:
        ours = self.fatlink(name)
        note = f"LLVM {program(name).llvm}; {len(program(name).objects)} objects; shards: {len(ours.shards) or 1}"
        yield row(f"{name} cold", self.llvm(name), ours.seconds, note)

    def edits(self) -> Iterator[str]:
        """Edits each file in turn, in place, and undoes it. The cache starts empty and sees each twin once, so each is a miss."""
        originals = program(HIP)
        copies = {name: shutil.copy(name, "out") for name in originals.objects}
        link = replace(originals, args=[copies.get(arg, arg) for arg in originals.args])
        relink = partial(run_fatlink, link, "out/edited", "--device-cache=out/cache")
        unedited = relink().output.read_bytes()
        yield row("hip edit: none", self.llvm(HIP), relink().seconds, "")
        runs: dict[str, Run] = {}
        for name, copy in copies.items():
            shutil.copy(split_workloads.edited_twin(name), copy)
            runs[name] = relink()
            if runs[name].output.read_bytes() == unedited:
                raise SystemExit(f"the edit of {name} did not reach the program")
            shutil.copy(name, copy)

        def elapsed(name: str) -> float:
            return runs[name].seconds

        median = statistics.median_high((elapsed(name), name) for name in runs)[1]
        *with_kernels, shared = runs
        chosen = {"the median file": median, "the worst file of kernels": max(with_kernels, key=elapsed), "the shared functions": shared}
        for title, name in chosen.items():
            yield row(f"hip edit: {title}", self.llvm(HIP), elapsed(name), f"{name}; shards compiled: {len(runs[name].shards) or 1}")

    def chain(self) -> Iterator[str]:
        """The time with cores to spare: a link on one core, less every parallel job but the longest."""
        whole, partitions = llvm_chain(program(HIP))
        ours = run_fatlink(program(HIP), "out/chain", "--wrapper-jobs=1")
        shards = list(ours.shards.values()) or [0]
        their_rest, our_rest = whole - sum(partitions), ours.seconds - sum(shards)
        note = (
            f"LLVM: {their_rest:.1f} s + {max(partitions):.1f} s, the longest of {len(partitions)} partitions; "
            f"fatlink: {our_rest:.2f} s + {max(shards):.2f} s, the longest of {len(ours.shards)} shards"
        )
        yield row("hip chain", their_rest + max(partitions), our_rest + max(shards), note)

    def scaling(self, gpu: str) -> Iterator[str]:
        times = {count: self.fatlink(f"omp-{gpu}{suffix}").seconds for count, suffix in [(6, "-6"), (12, ""), (24, "-24")]}
        yield f"| omp-{gpu} scaling | " + " | ".join(f"{total:.1f} s, {total / count:.2f} s each" for count, total in times.items()) + " |"

    def unsplittable(self) -> Iterator[str]:
        whole, split = self.fatlink(TABLE, "off"), self.fatlink(TABLE)
        yield row("table of pointers", whole.seconds, split.seconds, str(len(split.shards) or 1))

    def quality(self, name: str) -> Iterator[str]:
        whole, split = (kernels(self.fatlink(name, mode).output) for mode in ["off", "auto"])
        if whole.keys() != split.keys():
            raise SystemExit(f"{name}: only one of the links has {', '.join(sorted(whole.keys() ^ split.keys()))}")
        count = 0
        for kernel, before in whole.items():
            after = split[kernel]
            if grown := [f"{title} {before[key]} → {after[key]}" for key, title in RESOURCES.items() if after[key] > before[key]]:
                self.worse.append(f"- {name}, `{kernel}`: {', '.join(grown)}")
                count += 1
        totals = [" → ".join(str(sum(one[key] for one in link.values())) for link in [whole, split]) for key in RESOURCES]
        yield f"| {name} quality | {len(whole)} | {' | '.join(totals)} | {count} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the rows whose names contain one of these")
    parser.add_argument("--rounds", type=int, default=1, choices=range(1, 6), help="time each cold link this often, and take the best")
    parser.add_argument("--list", action="store_true", help="print the names of the rows")
    parser.add_argument("--build", action="store_true", help="only build the inputs, and write each link to a .cmd file beside them")
    options = parser.parse_args()

    bench = Benchmark(options.rounds)
    compared = [HIP, *(f"omp-{gpu}" for gpu in OPENMP_GPUS)]
    tables: dict[str, dict[str, Callable[[], Iterator[str]]]] = {
        "link | LLVM | fatlink | speed-up | notes": {
            **{f"{name} cold": partial(bench.cold, name) for name in compared},
            "hip edit": bench.edits,
            "hip chain": bench.chain,
        },
        "fatlink | 6 objects | 12 objects | 24 objects": {f"omp-{gpu} scaling": partial(bench.scaling, gpu) for gpu in OPENMP_GPUS},
        "link | off | auto | speed-up | shards": {"table of pointers": bench.unsplittable},
        f"off → auto | kernels | {' | '.join(RESOURCES.values())} | kernels that got worse": {
            f"{name} quality": partial(bench.quality, name) for name in compared
        },
    }
    names = [name for rows in tables.values() for name in rows]
    if options.list:
        print("\n".join(names))
        return
    for part in options.names:
        if not any(part in name for name in names):
            parser.error(f"no row is named {part!r}; see --list")

    folder = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve() / "bench/split"
    shutil.rmtree(folder / "out", ignore_errors=True)
    (folder / "out").mkdir(parents=True)
    os.chdir(folder)
    os.environ.pop("FATLINK_CACHE", None)
    if options.build:
        for name in PROGRAMS:
            program(name)
        for name in program(HIP).objects:
            split_workloads.edited_twin(name)
        return

    print(f"{CORES} cores")
    for heading, rows in tables.items():
        wanted = [name for name in rows if not options.names or any(part in name for part in options.names)]
        if wanted:
            print(f"\n| {heading} |\n|{'---|' * (heading.count('|') + 1)}", flush=True)
        for name in wanted:
            for line in rows[name]():
                print(line, flush=True)
    if bench.worse:
        print("\nKernels that got worse:\n", *bench.worse, sep="\n")
    shutil.rmtree("out")


if __name__ == "__main__":
    main()
