# shellcheck shell=bash
# Copies in the OpenMP example, which maps a struct with pointers and uses globals across files.
# shellcheck source=tests/cases/prelude.sh
source "$(dirname "$0")/../prelude.sh"

cp "$ROOT"/examples/openmp/* .

is_right() { prints 'sum = 10100, computed on the device'; }
