# shellcheck shell=bash
# Each case starts with a copy of the examples.
# shellcheck source=tests/cases/prelude.sh
source "$(dirname "${BASH_SOURCE[0]}")/../prelude.sh"
# shellcheck source=tests/cases/docs.sh
source "$CASES/docs.sh"

cp -r "$ROOT/examples" .
