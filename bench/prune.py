"""Prunes large libraries, checks each result, and times a plain prune beside cp.

usage: bench/run prune [--sizes-only | --times-only] [LIBRARY...]
"""

import argparse
import hashlib
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLS = Path(os.environ["FATLINK_TOOLS"])
WORK = ROOT / "target/bench/prune"
CUOBJDUMP = TOOLS / "cuda-13.2/bin/cuobjdump"
MODES = ["", "--compress", "--compress=zstd"]
ROUNDS = 5
Command = list[str | Path]


@dataclass
class Library:
    """`use` is Python that calls the loaded `lib` without a GPU. It must print the same for each result."""

    wheel: str | None
    path: str
    use: str
    gpu: str = "sm_90"
    # In megabytes, for each of the modes.
    targets: tuple[int, int, int] | None = None


VERSION = "v = c_int(); assert lib.{}(byref(v)) == 0; print(v.value)"
HOST_GENERATOR = """
for kind in [101, 121, 141, 142, 161, 201, 202]:
    generator, numbers = c_void_p(), (c_uint * 4096)()
    assert lib.curandCreateGeneratorHost(byref(generator), kind) == 0
    assert lib.curandGenerate(generator, numbers, c_size_t(len(numbers))) == 0
    assert len(set(numbers)) > 4000
    print(list(numbers))
"""
LIBRARIES = {
    "NCCL": Library(
        "nvidia-nccl-cu12==2.32.7", "nccl/lib/libnccl.so.2", VERSION.format("ncclGetVersion"), targets=(45, 38, 25)
    ),
    "cuSPARSE": Library(
        "nvidia-cusparse-cu12==12.5.10.65",
        "cusparse/lib/libcusparse.so.12",
        "v = c_int(); assert lib.cusparseGetProperty(0, byref(v)) == 0; print(v.value)",
        targets=(60, 54, 45),
    ),
    "cuRAND": Library(
        "nvidia-curand-cu12==10.3.10.19", "curand/lib/libcurand.so.10", HOST_GENERATOR, targets=(52, 48, 47)
    ),
    "cuBLASLt": Library(
        "nvidia-cublas-cu12==12.9.1.4", "cublas/lib/libcublasLt.so.12", "print(lib.cublasLtGetVersion())"
    ),
    "rocRAND": Library(
        None, "rocrand/usr/lib/x86_64-linux-gnu/librocrand.so.1.1", VERSION.format("rocrand_get_version"), "gfx1030"
    ),
}
# cuSPARSE loads it.
JIT_LINK = "nvidia-nvjitlink-cu12==12.9.86"


def run(command: Command, folder: Path = WORK) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{command} failed:\n{done.stderr}")
    return done.stdout


def installed(wheel: str) -> Path:
    folder = TOOLS / "wheels" / wheel
    if not folder.is_dir():
        print(f"Installing {wheel} from PyPI into {folder.parent}", file=sys.stderr)
        run([sys.executable, "-m", "pip", "install", "--no-deps", "--only-binary", ":all:", "--target", folder, wheel])
    return folder / "nvidia"


def build_hip_runtime() -> None:
    """The tests' recording runtime, under the name and symbol version of ROCm's."""
    (WORK / "hip.map").write_text("hip_4.2 { global: *; };")
    unused = [f"-Wl,--defsym=hip{name}=hipLaunchKernel" for name in ["Free", "GetLastError", "Malloc", "Memcpy"]]
    options = ["-shared", "-fPIC", "-Wl,--version-script=hip.map", *unused]
    run(["gcc", *options, ROOT / "fixtures/recorder.c", "-o", "libamdhip64.so.5"])


def use(library: Library, file: Path) -> str:
    search = f"LD_LIBRARY_PATH={WORK}:{installed(JIT_LINK) / 'nvjitlink/lib'}"
    program = f"import sys; from ctypes import *; lib = CDLL(sys.argv[1])\n{library.use}"
    # The recording runtime prints the magic number of a bundle, which compression changes.
    return re.sub(r"start=\w+", "", run(["env", search, sys.executable, "-c", program, file]))


def images(library: Library, file: Path) -> list[str]:
    """The digests of the GPU's loadable machine code, as the vendor's or LLVM's tool extracts it."""
    folder = WORK / "images"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    if library.wheel:
        run([CUOBJDUMP, "-xelf", f".{library.gpu}", file], folder)
    else:
        run(["llvm-objcopy", "--dump-section", ".hip_fatbin=bundle", file, "/dev/null"], folder)
        target = f"--targets=hipv4-amdgcn-amd-amdhsa--{library.gpu}"
        output = f"--output={library.gpu}"
        run(["clang-offload-bundler", "--type=o", "--unbundle", "--input=bundle", target, output], folder)
    digests = sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.glob(f"*{library.gpu}*"))
    if not digests:
        raise SystemExit(f"{file} has no code for {library.gpu}")
    return digests


def prune(library: Library, file: Path, mode: str = "") -> Command:
    return ["fatlink", "prune", file, "--keep", library.gpu, *mode.split(), "-o", "result"]


def size_row(name: str, library: Library, file: Path) -> str:
    original = images(library, file), use(library, file)
    cells = []
    for index, mode in enumerate(MODES):
        run(prune(library, file, mode))
        result = WORK / "result"
        if images(library, result) != original[0]:
            raise SystemExit(f"{name} {mode}: the images for {library.gpu} have changed")
        if use(library, result) != original[1]:
            raise SystemExit(f"{name} {mode}: the result behaves differently")
        size = result.stat().st_size / 1e6
        target = library.targets and library.targets[index]
        cells.append(f"{size:.1f} MB" + (f" ({'target' if size <= target else 'misses'} {target})" if target else ""))
    before = f"{file.stat().st_size / 1e6:.1f} MB"
    return f"| {name} | {library.gpu} | {len(original[0]):,} | {before} | {' | '.join(cells)} |"


def milliseconds(command: Command) -> float:
    (WORK / "result").unlink(missing_ok=True)
    start = time.perf_counter()
    run(command)
    return 1000 * (time.perf_counter() - start)


def time_row(name: str, library: Library, file: Path) -> str:
    # A file system that can share blocks would otherwise copy nothing.
    copy: Command = ["cp", "--reflink=never", file, "result"]
    # This run also warms the page cache. The timed runs alternate, so that drift affects both.
    milliseconds(["time", "-f", "%M", "-o", "peak", *prune(library, file)])
    peak = int((WORK / "peak").read_text()) / 1000
    rounds = [(milliseconds(copy), milliseconds(prune(library, file))) for _ in range(ROUNDS)]
    floor, ours = map(statistics.median, zip(*rounds))
    return f"| {name} | {floor:,.0f} ms | {ours:,.0f} ms | {ours / floor:.2f} | {peak:.0f} MB |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--sizes-only", action="store_true")
    only.add_argument("--times-only", action="store_true", help="compressing takes minutes")
    parser.add_argument("names", nargs="*", metavar="LIBRARY", help=", ".join(LIBRARIES))
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(LIBRARIES):
        parser.error(f"no library is called {', '.join(unknown)}")
    WORK.mkdir(parents=True, exist_ok=True)
    build_hip_runtime()
    chosen = [(name, LIBRARIES[name]) for name in arguments.names or LIBRARIES]
    files = {name: (installed(library.wheel) if library.wheel else TOOLS) / library.path for name, library in chosen}

    if not arguments.sizes_only:
        print("| library | `cp` | `prune` | ratio | peak resident |\n|---|---|---|---|---|")
        for name, library in chosen:
            print(time_row(name, library, files[name]), flush=True)
        print()
    if not arguments.times_only:
        print("| library | GPU | images compared | before | pruned | `--compress` | `--compress=zstd` |")
        print("|---|---|---|---|---|---|---|")
        for name, library in chosen:
            print(size_row(name, library, files[name]), flush=True)
    shutil.rmtree(WORK)


if __name__ == "__main__":
    main()
