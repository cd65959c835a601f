"""Builds the benchmark's inputs. One file is compiled, then copied with its symbols renamed."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SIX_GPUS = ["sm_75", "sm_80", "sm_86", "sm_87", "sm_89", "sm_90"]
NVCC_GPUS = [f"-gencode=arch=compute_{gpu[3:]},code={gpu}" for gpu in SIX_GPUS]
MARK = "unit00000"
OPENMP = ["-fopenmp", "-fopenmp-targets=x86_64-pc-linux-gnu"]
HIP = ["-x", "hip", "-nogpuinc", "-nogpulib", "-include", f"{ROOT}/fixtures/gpu.h", "--offload-new-driver", "-fgpu-rdc"]


@dataclass
class Link:
    """A link, as the arguments that a user would give clang++."""

    args: list[str]
    # Whether to measure the floor. Only a link of cubins needs no more than nvlink and the host linker.
    has_floor: bool = True
    # Whether fatlink finds the device links in its cache, as after a change to host code alone.
    is_cached: bool = False


def run(*command: str | Path) -> bytes:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def unit(index: int) -> str:
    return f"unit{index:05}"


def compile_once(name: str, source: str, *flags: str) -> Path:
    output = Path(name).with_suffix(".o")
    if not output.exists():
        Path(name).write_text(source)
        run("clang++", "-O2", "-w", *flags, "-c", name, "-o", output)
    return output


def copies(template: Path, count: int) -> list[str]:
    data = template.read_bytes()
    names = [f"{template.stem}-{index}.o" for index in range(count)]
    for index, name in enumerate(names):
        if not Path(name).exists():
            Path(name).write_bytes(data.replace(MARK.encode(), unit(index).encode()))
    return names


def main_calling(prefix: str, count: int) -> str:
    functions = [f"{prefix}_{unit(index)}" for index in range(count)]
    source = "".join(f'extern "C" void {name}();\n' for name in functions)
    source += "int main() {" + "".join(f"{name}();" for name in functions) + "}\n"
    return str(compile_once(f"main-{prefix}-{count}.cpp", source))


def kernel_source(kernels: int, steps: int, name: str = MARK) -> str:
    """Kernels whose bodies all differ, as a library's do."""
    source = f"__device__ float table_{name}[64];\n"
    for kernel in range(kernels):
        source += f"__global__ void kernel{kernel}_{name}(float *p, int n) {{\n  float a = p[n], b = p[n + 1];\n"
        for step in range(steps):
            mix = (kernel * 37 + step * 11) % 97
            source += f"  a = a * {mix}.5f + p[n + {mix + step}] * b; b = b > a ? b - table_{name}[{mix % 64}] : a * b;\n"
        source += "  p[n] = a + b;\n}\n"
    launches = "".join(f"kernel{kernel}_{name}<<<1, 1>>>(0, 0);" for kernel in range(kernels))
    return source + f'extern "C" void launch_{name}() {{ {launches} }}\n'


def cuda(toolkit: Path, objects: int, gpus: list[str], tiny: bool = False, host_members: int = 0) -> Link:
    flags = [f"--cuda-path={toolkit}", "--offload-new-driver", "-fgpu-rdc", f"--offload-arch={','.join(gpus)}"]
    source = kernel_source(1, 1) if tiny else kernel_source(24, 43)
    inputs = copies(compile_once(f"{'tiny' if tiny else 'full'}-{len(gpus)}-{gpus[-1]}.cu", source, *flags), objects)
    if host_members:
        # Without this hint LLVM leaves out device code that lives only in archives.
        inputs = [*(f"-Wl,--should-extract={gpu}" for gpu in gpus), *archives(inputs, host_members)]
    return Link([*flags, main_calling("launch", objects), *inputs, f"-L{toolkit}/lib64", "-lcudart"])


def cuda_shape(toolkit: Path, name: str, source: str, objects: int, *flags: str) -> Link:
    """A link for two GPUs. Symbols in host bitcode cannot be patched, so -flto compiles each file."""
    common = [f"--cuda-path={toolkit}", "--offload-new-driver", "-fgpu-rdc", "--offload-arch=sm_80,sm_90", *flags]
    if "-flto" in flags:
        inputs = [str(compile_once(f"{name}-{n}.cu", source.replace(MARK, unit(n)), *common)) for n in range(objects)]
    else:
        inputs = copies(compile_once(f"{name}.cu", source, *common), objects)
    return Link([*common, main_calling("launch", objects), *inputs, f"-L{toolkit}/lib64", "-lcudart"])


def nvcc(toolkit: Path, objects: int) -> list[str]:
    """nvcc's objects, uncompressed, since symbols cannot be renamed inside compressed cubins."""
    template = Path(f"nvcc-{MARK}.o")
    if not template.exists():
        template.with_suffix(".cu").write_text(kernel_source(24, 43))
        run(toolkit / "bin/nvcc", "-O2", "-dc", "-no-compress", *NVCC_GPUS, template.with_suffix(".cu"), "-o", template)
    return [main_calling("launch", objects), *copies(template, objects), f"-L{toolkit}/lib64"]


def nvcc_lto(toolkit: Path, objects: int) -> list[str]:
    """nvcc's `-dlto` objects for sm_89 and sm_90. Symbols in their IR cannot be renamed, so each is compiled."""
    gpus = [f"-gencode=arch=compute_{number},code=lto_{number}" for number in [89, 90]]
    outputs = [Path(f"nvcc-lto-{index}.o") for index in range(objects)]
    for index, output in enumerate(outputs):
        if not output.exists():
            output.with_suffix(".cu").write_text(kernel_source(24, 43, unit(index)))
            run(toolkit / "bin/nvcc", "-O2", "-dc", *gpus, output.with_suffix(".cu"), "-o", output)
    return [main_calling("launch", objects), *map(str, outputs), f"-L{toolkit}/lib64"]


def nvcc_ring(toolkit: Path, objects: int) -> list[str]:
    """nvcc's objects of ten kernels, each of which is launched from the object before its own."""
    template, next_mark = Path("ring.o"), "next00000"
    if not template.exists():
        source = "".join(
            f"__global__ void kernel{n}_{next_mark}();\n__global__ void kernel{n}_{MARK}() {{}}\n"
            f"void launch{n}_{MARK}() {{ kernel{n}_{next_mark}<<<1, 1>>>(); }}\n"
            for n in range(10)
        )
        Path(f"ring-{MARK}.cu").write_text(source)
        run(toolkit / "bin/nvcc", "-arch=sm_80", "-dc", "-no-compress", f"ring-{MARK}.cu", "-o", template)
    data = template.read_bytes()
    names = [f"ring{objects}-{index}.o" for index in range(objects)]
    for index, name in enumerate(names):
        if not Path(name).exists():
            renamed = data.replace(MARK.encode(), unit(index).encode())
            Path(name).write_bytes(renamed.replace(next_mark.encode(), unit((index + 1) % objects).encode()))
    return [main_calling("none", 0), *names, f"-L{toolkit}/lib64"]


def host_objects(count: int) -> list[str]:
    source = "".join(f'extern "C" int host{n}_{MARK}(int x) {{ return x * {n + 2}; }}\n' for n in range(20))
    return copies(compile_once("host.cpp", source), count)


def archives(fat: list[str], host_members: int, count: int = 10) -> list[str]:
    members = fat + host_objects(host_members)
    names = [f"lib{len(members)}-{index}.a" for index in range(count)]
    for index, name in enumerate(names):
        if not Path(name).exists():
            run("ar", "rcs", name, *members[index::count])
    return names


def openmp(objects: int) -> Link:
    regions = "".join(f"#pragma omp target map(p[:64])\nfor (int i = 0; i < 64; i++) p[i] += i * {n}.5f;\n" for n in range(24))
    template = compile_once("openmp.cpp", f'extern "C" void omp_{MARK}() {{ float p[64] = {{}};\n{regions}}}\n', *OPENMP)
    return Link([*OPENMP, "-L/usr/lib/llvm-22/lib", main_calling("omp", objects), *copies(template, objects)], has_floor=False)


def hip(objects: int, kernels: int) -> Link:
    """A HIP link. Symbols in bitcode cannot be renamed in place, so each object is compiled."""
    gpus = "--offload-arch=gfx90a,gfx942,gfx1100"
    inputs = [str(compile_once(f"hip-{kernels}-{index}.hip", kernel_source(kernels, 43, unit(index)), *HIP, gpus)) for index in range(objects)]
    run("gcc", "-shared", "-fPIC", ROOT / "fixtures/recorder.c", "-o", "librecorder.so")
    return Link(["--offload-link", main_calling("launch", objects), *inputs, "-L.", "-lrecorder"], has_floor=False)
