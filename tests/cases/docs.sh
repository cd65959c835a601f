# shellcheck shell=bash
# Reads the manual, for the cases that run what it shows.

# code_block PAGE HEADING LANGUAGE: the first block of code in that language after the heading.
# PAGE is relative to the repository, and HEADING is the whole line, as in `## CMake`.
code_block() {
    HEADING=$2 FENCE='```' awk -v language="$3" '
        inside && $0 == ENVIRON["FENCE"] { closed = 1; exit }
        inside { print }
        after && $0 == ENVIRON["FENCE"] language { inside = 1 }
        $0 == ENVIRON["HEADING"] { after = 1 }
        END { exit !closed }
    ' "$ROOT/$1" || wrong "$1 has no $3 block after '$2'"
}

# run_block PAGE HEADING: runs the first `sh` block after the heading in a new shell, which stops at the first failure.
run_block() {
    local commands
    commands=$(code_block "$1" "$2" sh)
    CUDA=$CUDA bash -euo pipefail -c "$commands"
}
