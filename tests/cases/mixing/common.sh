# shellcheck shell=bash
# Writes a program, m.cu, and its library, k.cu, each with one kernel.
# shellcheck source=tests/cases/prelude.sh
source "$(dirname "$0")/../prelude.sh"

echo '__global__ void m() {} void lib(); int main() { m<<<1, 1>>>(); lib(); }' >m.cu
echo '__global__ void k() {} void lib() { k<<<1, 1>>>(); }' >k.cu

# stored_ptx FILE: the target and the kernels of each piece of PTX in a program.
stored_ptx() { $CUDA/bin/cuobjdump -ptx "$1" | awk '$1 == ".target" { print $2 } /\.entry/ { print $3 }' | xargs; }
