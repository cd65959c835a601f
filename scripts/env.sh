# shellcheck shell=bash
# Where the pinned tools live, and how to build fatlink. The other scripts source this.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export FATLINK_TOOLS=${FATLINK_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/fatlink-tools}
export PATH=/usr/lib/llvm-22/bin:$PATH:$HOME/.cargo/bin

# Builds the release programs and puts them first in PATH.
build_fatlink() {
    cargo build --release --locked --manifest-path "$root/Cargo.toml" --bins
    PATH=$(realpath "${CARGO_TARGET_DIR:-$root/target}")/release:$PATH
}
