# shellcheck shell=bash disable=SC2034
# A link without device code costs next to nothing, and behaves as if fatlink had exec'd the linker.
# shellcheck source=tests/cases/faults/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../faults/common.sh"

gcc -c -x c - -o main.o <<<'int main(void) {}'
# The probe settles the first line. The second goes through the loader, after the signal thread has started.
ROUTES=(main.o 'main.o --icf=all')

# phases ARGUMENT...: the phases of a link whose linker does nothing.
phases() { fatlink-ld --linker-path=true --print-timings "$@" 2>&1; }
