# shellcheck shell=bash disable=SC2034
# Shared by the cases of ls, extract, check, prune, size and diff. Each starts with the sources k.cu and m.cu, which
# have one kernel each, and a main.o that launches both.
# shellcheck source=tests/cases/prelude.sh
source "$(dirname "${BASH_SOURCE[0]}")/../prelude.sh"
# shellcheck source=tests/cases/cuobjdump.sh
source "$CASES/cuobjdump.sh"

ROCRAND=$TOOLS/rocrand/usr/lib/x86_64-linux-gnu/librocrand.so.1

# listed FIELDS ARGUMENT...: those fields of each image, a line for each, as in `listed .arch,.format a.o`.
listed() { fatlink ls --json "${@:2}" | jq -r ".[] | [$1] | map(tostring) | join(\"/\")"; }

# kernel_file NAME: a NAME.cu whose kernel NAME(int*) uses shared memory and the stack.
kernel_file() {
    cat >"$1.cu" <<END
__global__ void $1(int *p) {
  __shared__ volatile int tile[256];
  volatile int local[32];
  local[p[0]] = tile[p[1]];
  tile[p[2]] = local[p[3]];
}
void launch_$1() { $1<<<1, 1>>>(0); }
END
}

# nv NAME ARGUMENT...: compiles NAME.cu with nvcc. The argument sm_80 asks for a cubin, compute_80 for PTX and lto_80
# for LTO IR. The others go to nvcc as they are.
nv() {
    local argument options=()
    for argument in "${@:2}"; do
        case $argument in
            sm_* | compute_* | lto_*) options+=("-gencode=arch=compute_${argument#*_},code=$argument") ;;
            *) options+=("$argument") ;;
        esac
    done
    "$CUDA/bin/nvcc" -Wno-deprecated-gpu-targets -c "$1.cu" "${options[@]}"
}

# hip ARGUMENT...: compiles HIP as clang does by default, into bundles.
hip() { B='' cc -nogpuinc -nogpulib -include "$ROOT/fixtures/gpu.h" -fPIC -O1 -c -x hip "$@"; }

# files_in FOLDER: the names in it, hidden ones too.
files_in() { ls -A "$1"; }

# wheel_of WHEEL FILE...: a zip file with these members, deflated, as Python writes it.
wheel_of() { python3 -m zipfile -c "$@"; }

# poke FILE OFFSET BYTES: overwrites bytes, given as printf takes them.
poke() { printf %b "$3" | dd of="$1" bs=1 seek="$2" conv=notrunc status=none; }

# fatbin_of_k: k.fatbin, with a cubin for sm_80.
fatbin_of_k() {
    nv k sm_80
    section k.o .nv_fatbin >k.fatbin
}

# many_images: a fat binary `one` with two images, and a file `many` with 1500 copies of it.
many_images() {
    nv k sm_80 sm_90
    section k.o .nv_fatbin >one
    printf 'one\n%.0s' {1..1500} | xargs cat >many
}

kernel_file k
kernel_file m
g++ -c -x c++ - -o main.o <<<'void launch_k(), launch_m(); int main() { launch_k(); launch_m(); }'
