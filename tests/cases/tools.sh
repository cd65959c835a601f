# shellcheck shell=bash disable=SC2034,SC2086,SC2153
# Short names for the compilers, linkers and readers that the cases run.

CUDA12=$TOOLS/cuda-12.9
CUDA13=$TOOLS/cuda-13.2
CUDA=$CUDA12
CUDART="-L$CUDA/lib64 -lcudart"
OMP="-fopenmp -fopenmp-targets=x86_64-pc-linux-gnu"
OMPLIB=-L/usr/lib/llvm-22/lib
LINKERS=(bfd gold lld mold)
NV=triple=nvptx64-nvidia-cuda
AMD=triple=amdgcn-amd-amdhsa
# Set LLVM for another release of clang, and B to nothing for LLVM's own offload tools.
LLVM=22
B=-B$SHIMS

cc() {
    case $LLVM in
        19 | 22) "/usr/lib/llvm-$LLVM/bin/clang" $B "$@" ;;
        *) "$TOOLS/llvm-$LLVM/bin/clang-$LLVM" --target=x86_64-pc-linux-gnu $B "$@" ;;
    esac
}

# OpenMP for the CPU device: compile, link, and link and run.
occ() { cc $OMP -fPIC -c "$@"; }
olink() { cc $OMP $OMPLIB "$@"; }
go() {
    rm -f app
    olink "$@" -o app && timeout 60 ./app
}

# kern NAME EXPRESSION [DECLARATIONS]: NAME() computes on the device, and gives -1 if it fell back to the host.
kern() {
    cat >"$1.c" <<END
${3:-}
int $1(void) {
  int result, on_host = 0;
#pragma omp target map(from : result) map(to : on_host)
  { result = $2; on_host = 1; }
  return on_host ? -1 : result;
}
END
}

# dev NAME CODE: a file of code for both host and device.
dev() { printf '#pragma omp declare target\n%s\n#pragma omp end declare target\n' "$2" >"$1.c"; }

# mainc NAME...: a main.c that prints NAME=NAME() for each.
mainc() {
    {
        echo '#include <stdio.h>'
        printf 'int %s(void);\n' "$@"
        echo 'int main(void) {'
        local name separator=
        for name; do
            echo "  printf(\"$separator$name=%d\", $name());"
            separator=' '
        done
        echo '  puts(""); }'
    } >main.c
}

# CUDA and HIP, without their headers: compile, link, and link against the recorder and run.
LIGHT="-nogpuinc -include $ROOT/fixtures/gpu.h --offload-new-driver -fPIC"
cucc() { cc --cuda-path=$CUDA -Wno-unknown-cuda-version $LIGHT -fgpu-rdc -c "$@"; }
hipcc() { cc -nogpulib $LIGHT -fgpu-rdc -c -x hip "$@"; }
culink() { PATH=$CUDA/bin:$PATH cc --cuda-path=$CUDA --offload-link "$@"; }
gxx() { g++ $B -Wl,--cuda-path=$CUDA "$@"; }
nvcc() { $CUDA/bin/nvcc -Wno-deprecated-gpu-targets -L$CUDA/lib64 "$@"; }
record() {
    rm -f app
    culink -rdynamic "$@" $RECORDER -o app && ./app
}

# The kernels that the recorder was told of, and those that a program holds, as GPU:KERNEL.
registered() { record "$@" | awk '$2 == "kernel" { print $3 }' | sort | xargs; }
kernels() {
    $CUDA13/bin/cuobjdump -symbols "$1" | awk '$1 == "arch" { gpu = $3 } /STO_ENTRY/ { print gpu ":" $NF }' | sort | xargs
}

# section FILE NAME: the contents of a section.
section() { llvm-objcopy --dump-section "$2=-" "$1" /dev/null; }

# size_of FILE: its size in bytes.
size_of() { stat -c %s "$1"; }

# unbundle BUNDLE GPU OUTPUT: extracts a GPU's code from a HIP bundle, with the bundler of release $LLVM.
unbundle() {
    "clang-offload-bundler-$LLVM" --type=o --unbundle --input="$1" --targets="hip-amdgcn-amd-amdhsa--$2" --output="$3"
}
