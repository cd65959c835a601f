"""Times `fatlink nvcc` beside the real nvcc, in one run."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

import workloads
from link import (
    CORES,
    Action,
    Command,
    call,
    common_parser,
    enter_folder,
    medians,
    shims,
)
from workloads import NVCC_GPUS

RUNTIME = ["-lcudadevrt", "-lcudart_static", "-lrt", "-lpthread", "-ldl"]

# Gets the nvcc to use, and returns what to time.
Work = Callable[[str], Action]


def device_link(nvcc: str, inputs: list[str], *options: str) -> Command:
    return [nvcc, f"--threads={CORES}", *options, "-dlink", *inputs, "-o", "out/link.o"]


def two_steps(inputs: list[str], linker: str, *options: str) -> Work:
    """`-dlink` and then the host link, as CMake has them."""

    def link(nvcc: str) -> None:
        call(device_link(nvcc, inputs, *options))
        call(["g++", f"-fuse-ld={linker}", *inputs, "out/link.o", *RUNTIME, "-o", "out/app"])

    return lambda nvcc: lambda: link(nvcc)


def one_step(inputs: list[str], linker: str) -> Work:
    """The whole link by nvcc, as Makefiles have it."""
    options = [f"--threads={CORES}", f"-Xcompiler=-fuse-ld={linker}", *NVCC_GPUS]
    return lambda nvcc: lambda: call([nvcc, *options, *inputs, "-o", "out/app"])


def after_host_edit(inputs: list[str]) -> Work:
    """`-dlink` alone, with a cache that was filled before the host code of one CUDA object changed."""
    cached = ["env", "FATLINK_CACHE=out/cache"]
    call([*cached, *device_link(f"{shims()}/nvcc", inputs, *NVCC_GPUS)])
    data = Path(inputs[1]).read_bytes()
    edited = data.replace(b"GCC: (", b"GCC: [")
    if edited == data:
        raise SystemExit(f"found nothing to edit in {inputs[1]}")
    Path("out", inputs[1]).write_bytes(edited)
    after = [inputs[0], f"out/{inputs[1]}", *inputs[2:]]
    return lambda nvcc: lambda: call([*cached, *device_link(nvcc, after, *NVCC_GPUS)])


def preprocess() -> Work:
    """The least that nvcc can be asked to do, so that fatlink's share shows."""
    Path("out/empty.c").write_text("")
    return lambda nvcc: lambda: call([nvcc, "-arch=sm_80", "-E", "out/empty.c", "-o", "out/empty.i"])


def main() -> None:
    options = common_parser(__doc__).parse_args()
    toolkit = enter_folder(options.cuda)
    os.environ["CUDA_PATH"] = str(toolkit)

    def objects(count: int) -> list[str]:
        return workloads.nvcc(toolkit, count)

    lto_gpus = ["-dlto", *NVCC_GPUS[-2:]]
    rows: dict[str, Callable[[], Work]] = {
        "`-dlink` and the host link: 2 objects": lambda: two_steps(objects(2), options.linker, *NVCC_GPUS),
        "`-dlink` and the host link: 20 objects": lambda: two_steps(objects(20), options.linker, *NVCC_GPUS),
        "`-dlink` and the host link: 200 objects": lambda: two_steps(objects(200), options.linker, *NVCC_GPUS),
        "in one command: 20 objects": lambda: one_step(objects(20), options.linker),
        "`-dlink` alone, cached, after a host edit: 20 objects": lambda: after_host_edit(objects(20)),
        "`-dlink` alone, cached, after a host edit: 200 objects": lambda: after_host_edit(objects(200)),
        "`-dlto` and the host link: 4 objects, 2 GPUs": lambda: two_steps(
            workloads.nvcc_lto(toolkit, 4), options.linker, *lto_gpus
        ),
        "preprocessing an empty file": preprocess,
    }
    print(f"{CORES} cores, CUDA {options.cuda}, host linker {options.linker}\n")
    print("| work | nvcc | fatlink | speed-up |\n|---|---|---|---|")
    for name, make in rows.items():
        if not options.names or any(part in name for part in options.names):
            work = make()
            theirs, mine = medians([work(f"{toolkit}/bin/nvcc"), work(f"{shims()}/nvcc")], options.seconds)
            print(f"| {name} | {theirs:.1f} ms | {mine:.1f} ms | **{theirs / mine:.2f}x** |", flush=True)
    shutil.rmtree("out")


if __name__ == "__main__":
    main()
