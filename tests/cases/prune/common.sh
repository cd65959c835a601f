# shellcheck shell=bash disable=SC2034
# Shared by the cases that prune programs, libraries, wheels and folders.
# shellcheck source=tests/cases/inspect/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../inspect/common.sh"

PATH=$PATH:$TOOLS/auditwheel/bin
# Enough that dropping the others frees several pages.
GPUS=(sm_75 sm_80 sm_90 sm_100 sm_120)
PIC=-Xcompiler=-fPIC

# library NAME OBJECT...: a shared library that registers with the recorder.
library() { g++ -shared "${@:2}" "$RECORDER" -o "$1"; }

# two_kernels: k.o and m.o for all the GPUs, and lib.so made of them.
two_kernels() {
    nv k "${GPUS[@]}" $PIC
    nv m "${GPUS[@]}" $PIC
    library lib.so k.o m.o
}

# calls FILE: what a program tells the recorder, or a library that is opened with dlopen and launches both kernels.
# The containers that it registers are left in FILE.registered.
calls() {
    local file command
    file=$(realpath "$1")
    command=("$file")
    if [[ $file == *.so ]]; then
        [[ -x $WORK/open ]] || g++ -x c++ - -o "$WORK/open" <<'END'
#include <dlfcn.h>
#include <stdio.h>
#include <initializer_list>
int main(int, char **arguments) {
  void *library = dlopen(arguments[1], RTLD_NOW);
  if (!library) return fputs(dlerror(), stderr), 1;
  for (auto name : {"_Z8launch_kv", "_Z8launch_mv"}) ((void (*)())dlsym(library, name))();
}
END
        command=("$WORK/open" "$file")
    fi
    rm -rf "$file.registered"
    mkdir "$file.registered"
    (cd "$file.registered" && RECORDER_DUMP=1 "${command[@]}")
}

# behaves_like FILE OTHER: both launch kernels, and make the same calls.
behaves_like() {
    calls "$1" >"$WORK/ours"
    calls "$2" >"$WORK/theirs"
    contains ' launch _Z1kPi' <"$WORK/ours"
    identical "$WORK/ours" "$WORK/theirs"
}

# registers_like FILE OTHER: they also hand the same bytes to the runtime.
registers_like() {
    behaves_like "$@"
    diff -r "$1.registered" "$2.registered"
}

# is_sound FILE: two other ELF readers have no complaint.
is_sound() {
    { readelf --all --wide "$1" && llvm-readelf --all "$1"; } 2>&1 >/dev/null | prints
}

# saves BYTES FILE PRUNED
saves() { at_most $(($(size_of "$3") + $1)) "$(size_of "$2")"; }

# same_code GPU FILE PRUNED: the pruned file holds the other's images for that GPU, and no others.
same_code() {
    rm -rf "$WORK/before" "$WORK/after"
    fatlink extract "$2" --arch "$1" -o "$WORK/before"
    fatlink extract "$3" -o "$WORK/after"
    same_contents "$WORK/before" "$WORK/after"
}

# make_wheel WHEEL FOLDER: a valid wheel of the package demo, with the folder's files.
make_wheel() { python3 "$CASES/prune/wheels.py" make "$@"; }
