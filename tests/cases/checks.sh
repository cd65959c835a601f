# shellcheck shell=bash
# The assertions. Those that read a pipe also fail if the command before them does.
#
# Bash does not stop at a failing `! COMMAND`, `A && B` or `test "$(COMMAND)"`, so use these instead.

# wrong LINE...: ends the case.
wrong() {
    printf '%s\n' "${BASH_SOURCE[-1]##*/}:${BASH_LINENO[-2]}: $1" "${@:2}" >&2
    exit 1
}

# COMMAND | prints LINE...: the output is exactly these lines. With none, it is empty.
prints() {
    local got wanted
    got=$(cat)
    wanted=$(printf '%s\n' "$@")
    [[ $got == "$wanted" ]] || wrong 'expected:' "$wanted" 'got:' "$got"
}

# COMMAND | contains TEXT...: each text is somewhere in the output.
contains() {
    local got text
    got=$(cat)
    (($# > 0)) || wrong 'contains needs a text'
    for text; do
        [[ -n $text && $got == *"$text"* ]] || wrong "no '$text' in:" "$got"
    done
}

# COMMAND | lacks TEXT...: there is output, and none of the texts is in it.
lacks() {
    local got text
    got=$(cat)
    [[ -n $got && $# -gt 0 ]] || wrong 'lacks needs some output and a text; use prints for no output'
    for text; do
        [[ $got != *"$text"* ]] || wrong "unexpected '$text' in:" "$got"
    done
}

# exits STATUS COMMAND...: the command exits with exactly this status. Its output passes through.
exits() {
    local wanted=$1 status
    shift
    # `COMMAND || status=$?` would turn off `set -e` inside a function.
    status=$(
        set +e
        trap - ERR
        (set -e && "$@") >&8
        echo $?
    )
    ((status == wanted)) || wrong "expected status $wanted, got $status from: $*"
} 8>&1

# fails_with TEXT... -- COMMAND...: the command exits with $STATUS, by default 1, does not crash, and has each text in its
# standard error. That is left in $WORK/messages.
fails_with() {
    local texts=()
    while [[ $1 != -- ]]; do
        texts+=("$1")
        shift
    done
    shift
    (exits "${STATUS:-1}" "$@") 2>"$WORK/messages" || wrong "$(cat "$WORK/messages")"
    contains "${texts[@]}" <"$WORK/messages"
    # A compiler driver exits with 1 when its linker crashes, too.
    lacks panicked 'Segmentation fault' 'terminated with signal' 'failed due to signal' <"$WORK/messages"
}

# identical FILE FILE: the two files have the same contents, and are not empty.
identical() {
    [[ -s $1 ]] || wrong "$1 is empty or missing"
    cmp -s "$1" "$2" || wrong "$1 and $2 differ:" "$(diff "$1" "$2" 2>&1)"
}

# at_most NUMBER LIMIT: both are above zero, so a measurement that failed does not pass.
at_most() {
    [[ $1 =~ ^[1-9][0-9]*$ && $2 =~ ^[1-9][0-9]*$ && $1 -le $2 ]] || wrong "expected 0 < '$1' <= '$2'"
}
