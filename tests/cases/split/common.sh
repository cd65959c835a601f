# shellcheck shell=bash
# Three kernels in two files, which call one function of a third. Nothing ties them.
# shellcheck source=tests/cases/prelude.sh
source "$(dirname "$0")/../prelude.sh"

cat >a.cu <<'END'
__device__ int helper(int);
extern "C" __global__ void first(int *p) { *p = helper(*p); }
extern "C" __global__ void second(int *p) { *p = helper(*p) + 2; }
int main() { first<<<1, 1>>>(0); }
END
cat >b.cu <<'END'
__device__ int helper(int);
extern "C" __global__ void third(int *p) { *p = helper(*p) + 3; }
END
cat >helper.cu <<'END'
__device__ int helper(int x) {
  return x * x + 41;
}
END
# shellcheck disable=SC2034
GPUS=(gfx90a sm_80)
GPU=gfx90a

# compile ARGUMENT...: to bitcode for $GPU, as HIP or as CUDA.
compile() {
    case $GPU in
        gfx*) hipcc --offload-arch=$GPU -O2 "$@" ;;
        sm_*) cucc --offload-arch=$GPU -foffload-lto -O2 "$@" ;;
    esac
}

# link MODE ARGUMENT...: links the program MODE with --device-split=MODE.
link() { culink -O2 -Wl,--device-split="$1" "${@:2}" $RECORDER -o "$1"; }

# report MODE ARGUMENT...: links, and prints the messages with the report of the shards. They stay in `log`.
report() {
    link "$@" -Wl,--print-shards 2>log || wrong 'the link failed:' "$(cat log)"
    cat log
}

# shards ARGUMENT...: links `max`, and prints a line with the kernels of each shard that has any, all sorted.
shards() {
    local kernels
    report max "$@" | sed -n "/ 0 kernels/d; s/^$GPU shard .*: //p" | while read -r kernels; do
        tr -d , <<<"$kernels" | xargs -n 1 | sort | xargs
    done | sort
}

all_apart() { prints first second third; }

# image PROGRAM: extracts its code for $GPU to PROGRAM.image.
image() {
    case $GPU in
        gfx*)
            section "$1" .hip_fatbin >bundle
            unbundle bundle $GPU "$1.image"
            ;;
        sm_*)
            mkdir extracted
            (cd extracted && $CUDA/bin/cuobjdump -xelf all "../$1" >/dev/null)
            mv extracted/*.cubin "$1.image"
            rmdir extracted
            ;;
    esac
}

# entries PROGRAM: the kernels of its code for $GPU, sorted, on one line.
entries() {
    image "$1"
    case $GPU in
        gfx*) llvm-nm -Dj "$1.image" | sed -n 's/\.kd$//p' ;;
        sm_*) $CUDA/bin/cuobjdump -symbols "$1.image" | awk '/STO_ENTRY/ { print $NF }' ;;
    esac | sort | xargs
}

# stays_whole TEXT ARGUMENT...: the report gives a reason with TEXT in it, and `max` has the code of `off`.
stays_whole() {
    report max "${@:2}" | grep -F "$GPU: not split, because " | contains "$1"
    link off "${@:2}"
    image max
    image off
    identical max.image off.image
}
