# shellcheck shell=bash
# Each case starts with a package p.bin, which holds the file a.o as an image for sm_80.
# shellcheck source=tests/cases/prelude.sh
source "$(dirname "${BASH_SOURCE[0]}")/../prelude.sh"

echo one >a.o
fatlink-pack -o p.bin --image=file=a.o,$NV,arch=sm_80,kind=cuda
