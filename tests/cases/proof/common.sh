# shellcheck shell=bash
# shellcheck source=tests/cases/prelude.sh
source "$(dirname "$0")/../prelude.sh"

# shellcheck disable=SC2034
TWO_GPUS=("-gencode=arch=compute_80,code=sm_80" "-gencode=arch=compute_90,code=sm_90")

# link ARGUMENT...: links `app` against the recorder, and prints the messages.
link() {
    rm -f app
    gxx "$@" $RECORDER -o app 2>&1
}

# The constants of the form 0x5eed.... in the machine code of `app`, by which definitions are told apart.
constants() {
    PATH=$CUDA13/bin:$PATH cuobjdump -sass app 2>/dev/null | grep -o '0x5eed[0-9a-f]\{4\}' | sort -u | xargs
}

launches() { ./app | awk '$2 == "launch" { print $3 }' | xargs; }

# heavy_body CONSTANT: the body of a function of `int *p` that needs many registers.
heavy_body() {
    echo '{ int a[48], sum = 0;'
    echo '_Pragma("unroll") for (int i = 0; i < 48; i++) a[i] = ((volatile int *)p)[i];'
    echo '_Pragma("unroll") for (int i = 0; i < 48; i++) sum = sum * a[47 - i] + a[i];'
    echo "return sum ^ $1; }"
}
