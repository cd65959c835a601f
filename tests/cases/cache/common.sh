# shellcheck shell=bash
# Turns the cache on, and writes a program whose code for sm_90 alone depends on VALUE.
# shellcheck source=tests/cases/prelude.sh
source "$(dirname "$0")/../prelude.sh"

export FATLINK_CACHE=$PWD/store

cat >k.cu <<'END'
__device__ int f();
__global__ void k(int *p) { *p = f(); }
int main() { k<<<1, 1>>>(0); }
END
cat >f.cu <<'END'
__device__ int f() {
#if __CUDA_ARCH__ == 900
  return VALUE;
#else
  return 0;
#endif
}
END

compile_for_two_gpus() { cucc -DVALUE=1 --offload-arch=sm_80,sm_90 k.cu f.cu; }

# cache_results [TOOL]: a line "GPU: RESULT" for each GPU of the last link, sorted. The result is "hit" only if every
# step for that GPU was one. With TOOL, only that tool's steps count.
cache_results() {
    sed -n "s/^# cache: ${1:-[^ ]*} for //p" log | sort -u | awk -F ': ' '
        $2 == "hit" { hits[$1]; next }
        { others[$1]; print }
        END { for (gpu in hits) if (!(gpu in others)) print gpu ": hit" }' | sort
}

# link ARGUMENT...: links `app`, leaves the verbose output in `log`, and prints the cache's results.
link() {
    rm -f app
    gxx "$@" $RECORDER -Wl,--wrapper-verbose -o app 2>log || wrong 'the link failed:' "$(cat log)"
    cache_results ''
}

both_miss() { prints 'sm_80: miss' 'sm_90: miss'; }
both_hit() { prints 'sm_80: hit' 'sm_90: hit'; }

# same_as_uncached ARGUMENT...: `app` is what a link of these without the cache gives.
same_as_uncached() {
    FATLINK_CACHE='' gxx "$@" $RECORDER -o uncached 2>uncached.log
    identical app uncached
}

# toolkit_without_tools: makes the folder `kit` pass for a CUDA toolkit, once it has a bin/nvlink.
toolkit_without_tools() {
    mkdir -p kit/bin
    ln -s $CUDA/include kit
}
