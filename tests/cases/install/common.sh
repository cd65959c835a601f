# shellcheck shell=bash
# What an installation offers beside the work itself: help, manual pages, completions and shims.
# shellcheck source=tests/cases/prelude.sh
source "$(dirname "${BASH_SOURCE[0]}")/../prelude.sh"

PROGRAMS=(fatlink fatlink-pack fatlink-embed fatlink-ld)

# install_in FOLDER: copies the programs there.
install_in() {
    mkdir -p "$1"
    cp "${PROGRAMS[@]/#/$FATLINK_BIN/}" "$1"
}

# Prints the commands that `fatlink --help` lists, one a line.
list_commands() { fatlink --help | sed -n '/^Commands:/,/^$/s/^  \([a-z]\+\) .*/\1/p' | grep -vx help; }
