# shellcheck shell=bash disable=SC2034
# shellcheck source=tests/cases/prelude.sh
source "$(dirname "${BASH_SOURCE[0]}")/../prelude.sh"
# shellcheck source=tests/cases/docs.sh
source "$CASES/docs.sh"

PAGE=docs/build-systems.md

# openmp_sources: the main.c, top.c and lib.c that the recipes build. The program prints `top=1 lib=7`.
openmp_sources() {
    kern lib 7
    kern top 1
    mainc top lib
}

# up_to_date: a second build does no work.
up_to_date() { ninja -C build | tail -1 | prints 'ninja: no work to do.'; }
