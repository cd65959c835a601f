"""Times the linker wrapper, the packager and the embedder beside their peers, in one run."""

import argparse
import json
import os
import shlex
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import chart
import workloads
from chart import Bars
from workloads import SIX_GPUS, Link

CORES = len(os.sched_getaffinity(0))
Command = list[str]
Action = Callable[[], object]


def call(command: Command) -> None:
    if subprocess.run(command).returncode != 0:
        raise SystemExit(f"{command[0]} failed")


def medians(actions: list[Action], seconds: float) -> list[float]:
    """Each action's median time in milliseconds. The actions alternate, so that drift affects them all."""
    for action in actions:
        action()
    times: list[list[float]] = [[] for _ in actions]
    deadline = time.perf_counter() + seconds
    while len(times[0]) < 5 or time.perf_counter() < deadline:
        for action, record in zip(actions, times):
            start = time.perf_counter()
            action()
            record.append(1000 * (time.perf_counter() - start))
    return [statistics.median(record) for record in times]


def last_command(*driver: str) -> Command:
    """What the compiler driver would run to link."""
    printed = subprocess.run([*driver, "-###"], check=True, stderr=subprocess.PIPE, text=True).stderr
    return shlex.split(printed.splitlines()[-1])


def floor_of(ours: Command) -> Action:
    """The floor: nvlink on every core and then the host linker, with all their inputs made beforehand."""
    call([*ours, "--save-temps"])
    script = subprocess.run([*ours, "--save-temps", "--dry-run"], check=True, stderr=subprocess.PIPE, text=True).stderr
    *devices, host = [shlex.split(line) for line in script.splitlines() if not line.startswith("#")]

    def floor() -> None:
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(call, devices))
        call(host)

    return floor


def time_link(name: str, link: Link, linker: str, seconds: float) -> tuple[str, Bars]:
    def wrapper_args(output: str) -> Command:
        return last_command("clang++", "-w", f"-fuse-ld={linker}", *link.args, "-o", f"out/{output}")[1:]

    llvm = ["clang-linker-wrapper", f"--wrapper-jobs={CORES}", *wrapper_args("llvm")]
    ours = ["fatlink-ld", *wrapper_args("ours"), *(["--device-cache=out/cache"] if link.is_cached else [])]
    actions: list[Action] = [lambda: call(llvm), lambda: call(ours)]
    if link.has_floor and not link.is_cached:
        actions.append(floor_of(["fatlink-ld", *wrapper_args("floor")]))
    theirs, mine, *floor = medians(actions, seconds)
    size = Path("out/ours").stat().st_size / Path("out/llvm").stat().st_size
    floor_cells = f"{floor[0]:.0f} ms | {mine / floor[0]:.2f}x" if floor else " | "
    row = f"| {name} | {theirs:.0f} ms | {mine:.0f} ms | **{theirs / mine:.2f}x** | {floor_cells} | {100 * (size - 1):+.1f}% |"
    return row, Bars(name, theirs, mine, floor[0] if floor else None)


def own_cost(link: Link) -> str:
    """fatlink's own cost in one link: its time, excluding child processes, and its peak private memory."""
    command = ["fatlink-ld", *last_command("clang++", "-w", *link.args, "-o", "out/ours")[1:], "--wrapper-time-trace=out/trace"]
    call(command)
    peak = 0
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *(int(line.split()[1]) for line in status.splitlines() if line.startswith("RssAnon"))])
            time.sleep(0.005)
    if process.returncode != 0:
        raise SystemExit("fatlink-ld failed")
    spans = json.loads(Path("out/trace").read_text())["traceEvents"]
    own = sum(span["dur"] for span in spans if not span["name"].startswith(("link ", "nvlink")))
    return f"{own / 1000:.0f} ms | {peak / 1024:.0f} MB"


def time_pair(name: str, peer: Command, ours: Command, seconds: float) -> str:
    def peak(command: Command) -> str:
        call(["time", "-f", "%M", "-o", "out/peak", *command])
        return f"{int(Path('out/peak').read_text()) / 1024:.0f} MB"

    theirs, mine = medians([lambda: call(peer), lambda: call(ours)], seconds)
    return f"| {name} | `{Path(peer[0]).name}` | {theirs:.1f} ms, {peak(peer)} | {mine:.1f} ms, {peak(ours)} | {theirs / mine:.2f}x |"


def pack(size: int) -> tuple[Command, Command]:
    Path("out/image.bin").write_bytes(os.urandom(size))
    args = ["-o", "out/package", "--image=file=out/image.bin,triple=nvptx64-nvidia-cuda,arch=sm_90,kind=cuda"]
    return ["llvm-offload-binary", *args], ["fatlink-pack", *args]


def extract(size: int) -> tuple[Command, Command]:
    call(pack(size)[1])
    args = ["out/package", "--image=file=out/extracted,arch=sm_90"]
    return ["llvm-offload-binary", *args], ["fatlink-pack", *args]


def embed(size: int) -> tuple[Command, Command]:
    call(pack(size)[1])
    host = workloads.host_objects(1)[0]
    peer = ["llvm-objcopy", "--add-section", ".llvm.offloading=out/package", host, "out/fat.o"]
    return peer, ["fatlink-embed", host, "--package", "out/package", "-o", "out/fat.o"]


def shims() -> str:
    return workloads.run("fatlink", "shims", "shims").decode().strip()


def host_only(objects: int, linker: str) -> tuple[Command, Command]:
    inputs = [workloads.main_calling("none", 0), *workloads.host_objects(objects)]
    bare = last_command("clang++", f"-fuse-ld={linker}", *inputs, "-o", "out/plain")
    return bare, [f"{shims()}/{Path(bare[0]).name}", *bare[1:]]


def from_nvcc(toolkit: Path, objects: int, linker: str) -> tuple[Command, Command]:
    inputs = workloads.nvcc(toolkit, objects)
    peer = ["nvcc", f"--threads={CORES}", f"-Xcompiler=-fuse-ld={linker}", *workloads.NVCC_GPUS, *inputs, "-o", "out/nvcc"]
    libraries = ["-lcudadevrt", "-lcudart_static", "-lrt", "-lpthread", "-ldl"]
    return peer, ["g++", f"-B{shims()}", f"-fuse-ld={linker}", *inputs, *libraries, "-o", "out/ours"]


def planning(toolkit: Path, objects: int, seconds: float) -> float:
    """The milliseconds of a dry run, which reads the inputs and plans the link but runs no tool."""
    bare = last_command("clang++", *workloads.nvcc_ring(toolkit, objects), "-lcudadevrt", "-lcudart_static", "-o", "out/ours")
    command = [f"{shims()}/ld", *bare[1:], "--dry-run"]
    return medians([lambda: subprocess.run(command, check=True, capture_output=True)], seconds)[0]


def common_parser(description: str | None, more_rows: str = "") -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"run only the rows whose names contain one of these{more_rows}")
    parser.add_argument("--cuda", default="12.9", choices=["12.9", "13.2"])
    parser.add_argument("--linker", default="bfd", choices=["bfd", "gold", "lld", "mold"])
    parser.add_argument("--seconds", type=float, default=5, help="how long to repeat each row, after at least five rounds")
    return parser


def enter_folder(cuda: str) -> Path:
    """Moves into the folder of the inputs for that version of CUDA, and returns its toolkit."""
    toolkit = Path(os.environ["FATLINK_TOOLS"]) / f"cuda-{cuda}"
    folder = workloads.ROOT / "target/bench" / toolkit.name
    (folder / "out").mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    return toolkit


def main() -> None:
    parser = common_parser(__doc__, "; scale adds a link of 2,000 objects")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="also draw the links")
    options = parser.parse_args()
    chart_path: Path | None = options.chart and options.chart.resolve()

    toolkit = enter_folder(options.cuda)
    # LLVM's wrapper looks for nvlink only in PATH.
    os.environ["PATH"] = f"{toolkit}/bin:{os.environ['PATH']}"

    two_gpus = ["sm_80", "sm_90"]
    small = workloads.kernel_source(24, 8)
    table = "__device__ int big[16 << 20] = {1};\n"
    long_names = small.replace("kernel", "k" * 2000)
    links: dict[str, Callable[[], Link]] = {
        "small: 2 tiny objects, 2 GPUs": lambda: workloads.cuda(toolkit, 2, two_gpus, tiny=True),
        "medium: 20 objects, 6 GPUs": lambda: workloads.cuda(toolkit, 20, SIX_GPUS),
        "large: 200 objects, 6 GPUs": lambda: workloads.cuda(toolkit, 200, SIX_GPUS),
        "archives: large, among 5,000 other members": lambda: workloads.cuda(toolkit, 200, SIX_GPUS, host_members=5000),
        "wide: 500 tiny objects, 2 GPUs": lambda: workloads.cuda(toolkit, 500, two_gpus, tiny=True),
        "Blackwell: 20 objects, sm_90 and sm_100": lambda: workloads.cuda(toolkit, 20, ["sm_90", "sm_100"]),
        "large again, with the cache": lambda: replace(workloads.cuda(toolkit, 200, SIX_GPUS), is_cached=True),
        "one GPU: 50 objects": lambda: workloads.cuda(toolkit, 50, ["sm_90"]),
        "one cubin of 64 MB, 2 GPUs": lambda: workloads.cuda_shape(toolkit, "huge", small + table, 1),
        "debug build: 20 objects, 2 GPUs": lambda: workloads.cuda_shape(toolkit, "debug", small, 20, "-O0", "-g"),
        "names of 2,000 characters: 50 objects, 2 GPUs": lambda: workloads.cuda_shape(toolkit, "long", long_names, 50),
        "host bitcode: 4 objects, 2 GPUs": lambda: workloads.cuda_shape(toolkit, "lto", small, 4, "-flto"),
        "OpenMP: 20 objects, CPU device": lambda: workloads.openmp(20),
        "HIP: 4 bitcode objects, 3 GPUs": lambda: workloads.hip(4, 32),
        "HIP again, with the cache": lambda: replace(workloads.hip(4, 32), is_cached=True),
    }
    pairs: dict[str, Callable[[], tuple[Command, Command]]] = {
        "nvcc's objects: 20, 6 GPUs": lambda: from_nvcc(toolkit, 20, options.linker),
        "nvcc's objects: 200, 6 GPUs": lambda: from_nvcc(toolkit, 200, options.linker),
        "pack 150 KB": lambda: pack(150_000),
        "pack 200 MB": lambda: pack(200_000_000),
        "extract 200 MB": lambda: extract(200_000_000),
        "embed 150 KB": lambda: embed(150_000),
        "embed 200 MB": lambda: embed(200_000_000),
        "no device code: hello world": lambda: host_only(0, options.linker),
        "no device code: 5,000 objects": lambda: host_only(5000, options.linker),
    }

    def is_wanted(name: str) -> bool:
        return not options.names or any(part in name for part in options.names)

    print(f"{CORES} cores, CUDA {options.cuda}, host linker {options.linker}\n")
    print("| link | LLVM 22 | fatlink | speed-up | floor | over the floor | output size |\n|---|---|---|---|---|---|---|")
    all_bars: list[Bars] = []
    for name in filter(is_wanted, links):
        row, bars = time_link(name, links[name](), options.linker, options.seconds)
        print(row, flush=True)
        all_bars.append(bars)
    if chart_path:
        chart_path.write_text(chart.draw(all_bars))
    print("\n| work | peer | its time and memory | fatlink | speed-up |\n|---|---|---|---|---|")
    for name in filter(is_wanted, pairs):
        print(time_pair(name, *pairs[name](), options.seconds), flush=True)
    name = "planning: nvcc's kernels, launched from other files"
    if is_wanted(name):
        few, many = (planning(toolkit, objects, options.seconds) for objects in [400, 4000])
        print("\n| work | 400 objects | 4,000 objects | growth |\n|---|---|---|---|")
        print(f"| {name} | {few:.0f} ms | {many:.0f} ms | {many / few:.1f}x |", flush=True)
    if "scale" in options.names:
        print("\n| objects | own time | private memory |\n|---|---|---|")
        for objects in [200, 2000]:
            print(f"| {objects} | {own_cost(workloads.cuda(toolkit, objects, SIX_GPUS))} |", flush=True)
    shutil.rmtree("out")


if __name__ == "__main__":
    main()
