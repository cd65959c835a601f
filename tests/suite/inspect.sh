# shellcheck shell=bash disable=SC2034,SC2086,SC2153
# Words for the inspector's tests. Its benchmark makes the same comparisons on large libraries.

ROCRAND=$TOOLS/rocrand/usr/lib/x86_64-linux-gnu/librocrand.so.1
CUOBJDUMP=$TOOLS/cuda-13.2/bin/cuobjdump

# digests FOLDER: those of its files, whatever their names.
digests() { find "$1" -type f -exec sha256sum {} + | cut -d' ' -f1 | sort; }

# same_images FILE: we extract the bytes that cuobjdump does. Prints how many images there are.
same_images() {
    local file
    file=$(realpath "$1")
    rm -rf ours theirs
    mkdir theirs
    (cd theirs && "$CUOBJDUMP" -all -xelf all "$file" && "$CUOBJDUMP" -all -xptx all "$file") >/dev/null 2>&1
    fatlink extract "$file" --format cubin,ptx -o ours 2>/dev/null
    diff <(digests ours) <(digests theirs) >&2 || return
    diff <(fatlink ls "$file" --format cubin,ptx --json | jq '.[].size' | sort) \
        <(find theirs -type f -printf '%s\n' | sort) >&2 || return
    find ours -type f | wc -l
    rm -r ours theirs
}

# same_resources FILE: our figures are cuobjdump's. Prints how many kernels there are.
same_resources() {
    # Of the functions that cuobjdump lists, the kernels are those with a bank for parameters.
    "$CUOBJDUMP" -all -res-usage "$1" | awk '
        $1 == "arch" { arch = $3; sub(/f$/, "", arch) }
        $1 == "Function" { name = $2 }
        /REG:.*CONSTANT\[0\]/ { print arch, name, $1, $2, $3 }' | sort >theirs.txt
    fatlink ls "$1" --format cubin --kernels --json | jq -r '.[] | (.arch | rtrimstr("f")) as $arch | .kernels[] |
        "\($arch) \(.name): REG:\(.registers) STACK:\(.stack // "UNKNOWN") SHARED:\(.shared)"' | sort >ours.txt
    diff ours.txt theirs.txt >&2 || return
    wc -l <ours.txt
}

# listed FIELDS ARGUMENT...: those fields of each image, as in `listed .arch,.format a.o`.
listed() { fatlink ls --json "${@:2}" | jq -r "map([$1] | map(tostring) | join(\"/\")) | join(\" \")"; }

# verdicts FILE GPUS: the answer for each GPU, and the exit status.
verdicts() {
    local status=0
    fatlink check "$1" --gpu "$2" --json "${@:3}" >verdicts.json || status=$?
    echo "$(jq -r '.gpus | map("\(.gpu)=\(.verdict)") | join(" ")' verdicts.json) $status"
}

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

# nv NAME OPTION...: compiles NAME.cu with nvcc. `code 80 90a` gives the options for those cubins.
nv() { "$CUDA/bin/nvcc" -Wno-deprecated-gpu-targets -c "$1.cu" "${@:2}"; }
code() { for sm; do echo "-gencode=arch=compute_$sm,code=sm_$sm"; done; }
ptx() { for sm; do echo "-gencode=arch=compute_$sm,code=compute_$sm"; done; }

# hip ARGUMENT...: compiles HIP as clang does unasked, into bundles.
hip() { B='' cc -nogpuinc -nogpulib -include "$ROOT/fixtures/gpu.h" -fPIC -O1 -c -x hip "$@"; }

# poke FILE OFFSET BYTES: overwrites bytes, given as printf takes them.
poke() { printf %b "$3" | dd of="$1" bs=1 seek="$2" conv=notrunc status=none; }
