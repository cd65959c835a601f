# shellcheck shell=bash
# shellcheck source=tests/cases/prelude.sh
source "$(dirname "${BASH_SOURCE[0]}")/../prelude.sh"

# capped COMMAND...: runs it with 10 s of processor time, 1 GB of memory and files of at most 4 MB.
capped() (
    ulimit -t 10 -d 1000000 -f 4000
    RAYON_NUM_THREADS=2 exec "$@"
)

# refuses TEXT... -- COMMAND...: the capped command fails with one short line that has no control characters.
refuses() {
    local texts=() message
    while [[ $1 != -- ]]; do
        texts+=("$1")
        shift
    done
    fails_with "${texts[@]}" -- capped "${@:2}"
    message=$(<"$WORK/messages")
    ((${#message} < 5000)) || wrong "the message is ${#message} bytes long"
    # The second pattern is the C1 controls in UTF-8.
    [[ $message != *[[:cntrl:]]* && $message != *$'\xc2'[$'\x80'-$'\x9f']* ]] ||
        wrong 'control characters in:' "${message@Q}"
    tr -cd '\0' <"$WORK/messages" | wc -c | prints 0
}

# thin NAME...: a thin archive with these members, which ar would flatten or refuse.
thin() {
    echo '!<thin>'
    printf '%-48s0         `\n' "${@/%//}"
}
