"""Builds the inputs of the split benchmark: programs whose links spend their time in device LTO."""

import os
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from link import CORES, Command, last_command
from workloads import HIP, ROOT, kernel_source, main_calling, run, unit

TOOLS = Path(os.environ["FATLINK_TOOLS"])
CUDA = TOOLS / "cuda-12.9"
OUTPUT = "program"
HIP_CODE = ["-O3", "--offload-new-driver", "-fgpu-rdc", "--offload-arch=gfx90a"]
ALGORITHMS = (ROOT / "bench/algorithms.h").read_text()
TYPES = ["int", "float", "double", "unsigned", "long", "short", "uint8_t", "uint64_t"]
# How many algorithms each file of the HIP workload instantiates, besides those that files have in common.
FILE_SIZES = [9, 4, 18, 7, 2, 12, 32, 6, 9, 13, 4, 10, 22, 7, 1, 12, 8, 16, 5, 10, 3, 15, 7]
# A constant in each file's device code, which an edit changes.
SEED = 1234567891
SHARED_FUNCTIONS = """
#define __device__ __attribute__((device))
__device__ unsigned scramble(unsigned x) { x = (x ^ x >> 16) * SEED; return x ^ x >> 15; }
__device__ float clamp_to(float x, float limit) { return x < -limit ? -limit : x > limit ? limit : x; }
__device__ float smooth(float x) { x = clamp_to(x, 1); return x * x * (3 - 2 * x); }
""".replace("SEED", str(SEED))


@dataclass
class Program:
    """A link, as the driver hands it to the wrapper."""

    llvm: int
    args: Command
    objects: list[str]

    @property
    def tools(self) -> str:
        """The folders that must come first in PATH. LLVM's wrapper looks for ptxas and nvlink only there."""
        return f"/usr/lib/llvm-{self.llvm}/bin:{CUDA}/bin"


def program(llvm: int, flags: Command, objects: list[str], rest: Command) -> Program:
    line = last_command(f"/usr/lib/llvm-{llvm}/bin/clang++", "-w", *flags, *objects, *rest, "-o", OUTPUT)
    return Program(llvm, line[1:], objects)


def in_parallel(make: Callable[[int], str], indices: Iterable[int]) -> list[str]:
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(make, indices))


def build(name: str, source: str, llvm: int, flags: Command) -> str:
    """Compiles a file, unless its object was made from the same text and flags."""
    path = Path(name)
    output = path.with_suffix(".o")
    text = f"// clang {llvm}: {' '.join(flags)}\n{source}"
    if not output.exists() or path.read_text() != text:
        path.parent.mkdir(exist_ok=True)
        output.unlink(missing_ok=True)
        path.write_text(text)
        run("nice", f"/usr/lib/llvm-{llvm}/bin/clang++", "-w", *flags, "-c", path, "-o", output)
    return str(output)


def nested_reductions(index: int) -> str:
    source = f'extern "C" double omp_{unit(index)}(const double *p, int n) {{\n  double total = 0, squares = 0, peak = 0;\n'
    for kernel in range(8):
        source += f"""
#pragma omp target teams distribute reduction(+ : total, squares) reduction(max : peak) map(to : p[:n * n])
  for (int i = 0; i < n; i++) {{
    double sum = 0, square = 0, top = 0;
#pragma omp parallel for reduction(+ : sum, square) reduction(max : top)
    for (int j = 0; j < n; j++) {{
      double x = p[i * n + j] * {8 * index + kernel}.5;
      sum += x, square += x * x, top = x > top ? x : top;
    }}
    total += sum, squares += square, peak = top > peak ? top : peak;
  }}
"""
    return source + "  return (squares - total) / peak;\n}\n"


def openmp(gpu: str, count: int) -> Program:
    flags = ["-O2", "-fopenmp", f"--offload-arch={gpu}", "-foffload-lto", f"--cuda-path={CUDA}", "-nogpulib"]
    objects = in_parallel(lambda n: build(f"omp-{gpu}/{unit(n)}.cpp", nested_reductions(n), 19, flags), range(count))
    return program(19, flags, objects, [main_calling("omp", count), f"-L{TOOLS}/openmp-19", "-lomptarget.devicertl"])


def hip_program(objects: list[str], main: str) -> Program:
    """Links against stubs, since the program is never run."""
    if not Path("libhipstubs.so").exists():
        names = ["hipGetDevice", "hipGetDeviceProperties", "hipGetLastError", "hipMemsetAsync", "hipStreamSynchronize"]
        Path("hipstubs.c").write_text("".join(f"int {name}() {{ return 1; }}\n" for name in names))
        run("gcc", "-shared", "-fPIC", "hipstubs.c", ROOT / "fixtures/recorder.c", "-o", "libhipstubs.so")
    return program(22, [*HIP_CODE, "--hip-link", "-no-hip-rt", "-nogpulib"], objects, [main, "-L.", "-lhipstubs"])


def rocprim_source(index: int) -> str:
    algorithms: list[str] = re.findall(r"^ALGORITHM\((\w+)", ALGORITHMS, re.MULTILINE)
    first = sum(FILE_SIZES[:index])
    calls: list[str] = []
    for number in range(first, first + FILE_SIZES[index]):
        lap, algorithm = divmod(number, len(algorithms))
        key, value = TYPES[(lap + algorithm) % len(TYPES)], TYPES[(3 * lap + lap // len(TYPES)) % len(TYPES)]
        calls.append(f"{algorithms[algorithm]}<{key}, {value}>")
    if index % 3 == 0:
        calls.append("scan<unsigned, unsigned>")
    if index % 4 == 1:
        calls.append("reduce<float, float>")
    name = unit(index)
    return f"""{ALGORITHMS}
__global__ void fill_{name}(float *p) {{ p[threadIdx.x] = clamp_to(scramble(threadIdx.x ^ {SEED}), {index + 2}); }}

extern "C" void hip_{name}(Work &w) {{
  fill_{name}<<<1, 256>>>((float *)w.in);
  {" ".join(f"{call}(w);" for call in calls)}
}}
"""


def rocprim() -> Program:
    """Files of uneven size that use rocPRIM, and one of device functions that they all call."""
    headers = TOOLS / "hip/usr"
    flags = [*HIP_CODE, "-std=c++17", f"--hip-path={headers}", f"-isystem{headers}/include"]
    flags.append(f"--rocm-device-lib-path={TOOLS}/device-libs/lib/amdgcn/bitcode")
    objects = in_parallel(lambda n: build(f"hip/{unit(n)}.hip", rocprim_source(n), 22, flags), range(len(FILE_SIZES)))
    objects.append(build("hip/shared.hip", SHARED_FUNCTIONS, 22, [*flags, "-nogpuinc"]))
    return hip_program(objects, main_calling("hip", len(FILE_SIZES)))


def edited_twin(name: str) -> Path:
    """An object of `rocprim` after a one-line edit. Changing a constant in its bitcode saves compiling it again."""
    original = Path(name)
    twin, bitcode, text = (original.with_suffix(f".edited.{suffix}") for suffix in ["o", "bc", "ll"])
    if twin.exists() and twin.stat().st_mtime_ns > original.stat().st_mtime_ns:
        return twin
    run("fatlink-pack", original, f"--image=file={bitcode},arch=gfx90a")
    before = run("llvm-dis", bitcode, "-o", "-").decode()
    after = before.replace(f", {SEED}\n", f", {SEED + 2}\n")
    if after == before:
        raise SystemExit(f"{original} lacks the constant {SEED}")
    text.write_text(after)
    run("llvm-as", text, "-o", bitcode)
    image = f"file={bitcode},triple=amdgcn-amd-amdhsa,arch=gfx90a,kind=hip"
    run("fatlink-embed", original, "--remove", "--image", image, "-o", twin)
    text.unlink()
    bitcode.unlink()
    return twin


def table_source(index: int, files: int, functions: int) -> str:
    name = unit(index)
    source = f"typedef void (*Step)(float *, int);\nextern __device__ Step steps[{files * functions}];\n"
    bodies = kernel_source(functions, 43, name).split('extern "C"')[0]
    source += bodies.replace("__global__ void kernel", "__device__ void step")
    if index == 0:
        steps = [f"step{number}_{unit(file)}" for file in range(files) for number in range(functions)]
        source += "".join(f"__device__ void {step}(float *, int);\n" for step in steps)
        source += f"__device__ Step steps[] = {{{', '.join(steps)}}};\n"
    source += f"__global__ void dispatch_{name}(float *p, int n) {{ steps[n](p, n + {index}); }}\n"
    return source + f'extern "C" void launch_{name}() {{ dispatch_{name}<<<1, 1>>>(0, 0); }}\n'


def pointer_table(files: int = 12, functions: int = 16) -> Program:
    """A program that cannot be split: each kernel calls through one table of pointers to every function."""
    flags = [*HIP, *HIP_CODE]
    objects = in_parallel(lambda n: build(f"table/{unit(n)}.hip", table_source(n, files, functions), 22, flags), range(files))
    return hip_program(objects, main_calling("launch", files))
