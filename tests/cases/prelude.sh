# shellcheck shell=bash
# Every case sources this first. It moves into an empty folder, which is removed at exit, clears the
# settings that would change a result, and makes the first failing command end the case.
#
# FATLINK_BIN is the folder of the programs under test. FATLINK_KEEP=1 keeps the case's folder.
set -Eeuo pipefail
shopt -s inherit_errexit

CASES=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=scripts/env.sh
source "$CASES/../../scripts/env.sh"
ROOT=$root
TOOLS=$FATLINK_TOOLS
FATLINK_BIN=$(realpath "${FATLINK_BIN:-${CARGO_TARGET_DIR:-$ROOT/target}/debug}")
if [[ ! -d $TOOLS/openmp-19 || ! -x $FATLINK_BIN/fatlink ]]; then
    echo "The tools or the programs are missing. Run scripts/test once, which installs and builds them." >&2
    exit 1
fi

WORK=$(mktemp -d)
trap '[[ -v FATLINK_KEEP ]] && echo "kept $WORK" >&2 || rm -rf "$WORK"' EXIT
trap 'echo "${BASH_SOURCE[0]##*/}:$LINENO: failed: $BASH_COMMAND" >&2' ERR
# A Rust test names a folder of its own, so that the files outlive the script.
mkdir -p "${FATLINK_CASE_FOLDER:=$WORK/case}/tmp"
cd "$FATLINK_CASE_FOLDER"

export ROOT LC_ALL=C OMP_TARGET_OFFLOAD=mandatory TMPDIR=$PWD/tmp XDG_DATA_HOME=$PWD/data
export PATH=$FATLINK_BIN:$TOOLS/cmake/bin:$PATH
unset CUDA_PATH CUDA_HOME CUDA_ROOT CUDAToolkit_ROOT MAKEFLAGS CARGO_MAKEFLAGS
unset FATLINK_CACHE FATLINK_CACHE_SIZE FATLINK_CLANG FATLINK_LINKER FATLINK_REPRODUCE

SHIMS=$(fatlink shims "$WORK/shims")
# The cases share one build of the recording runtime.
RECORDER=$FATLINK_BIN/librecorder.so
if [[ ! $RECORDER -nt $ROOT/fixtures/recorder.c ]]; then
    gcc -shared -fPIC "$ROOT/fixtures/recorder.c" -o "$RECORDER.$$"
    mv "$RECORDER.$$" "$RECORDER"
fi
export TOOLS SHIMS RECORDER

# shellcheck source=tests/cases/tools.sh
source "$CASES/tools.sh"
# shellcheck source=tests/cases/checks.sh
source "$CASES/checks.sh"
