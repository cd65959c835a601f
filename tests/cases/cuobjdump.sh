# shellcheck shell=bash disable=SC2153
# Compares the inspector with cuobjdump. bench/inspect makes the same comparisons on large libraries, without the prelude.

CUOBJDUMP=$TOOLS/cuda-13.2/bin/cuobjdump

# digests FOLDER: the digests of its files, whatever their names.
digests() { find "$1" -type f -exec sha256sum {} + | cut -d' ' -f1 | sort; }

# same_lines FILE FILE: the files are equal and not empty.
same_lines() {
    if [[ ! -s $1 ]]; then
        echo "$1 is empty, so there is nothing to compare" >&2
        return 1
    fi
    diff "$1" "$2" >&2
}

# same_contents FOLDER FOLDER: the folders hold the same files, whatever their names, and at least one.
same_contents() {
    digests "$1" >ours.txt || return
    digests "$2" >theirs.txt || return
    same_lines ours.txt theirs.txt
}

# same_images FILE: fatlink extracts the bytes that cuobjdump does, and lists their sizes. Prints the number of images.
same_images() {
    local file
    file=$(realpath "$1")
    rm -rf ours theirs
    mkdir theirs
    (cd theirs && "$CUOBJDUMP" -all -xelf all "$file" && "$CUOBJDUMP" -all -xptx all "$file") &>/dev/null || return
    fatlink extract "$file" --format cubin,ptx -o ours 2>/dev/null || return
    same_contents ours theirs || return
    fatlink ls "$file" --format cubin,ptx --json | jq '.[].size' | sort >ours.txt || return
    find theirs -type f -printf '%s\n' | sort >theirs.txt
    same_lines ours.txt theirs.txt || return
    find ours -type f | wc -l
    rm -r ours theirs
}

# same_resources FILE: fatlink shows the figures that cuobjdump does. Prints the number of kernels.
same_resources() {
    # Of the functions that cuobjdump lists, the kernels are those with a bank for parameters.
    "$CUOBJDUMP" -all -res-usage "$1" | awk '
        $1 == "arch" { arch = $3; sub(/f$/, "", arch) }
        $1 == "Function" { name = $2 }
        /REG:.*CONSTANT\[0\]/ { print arch, name, $1, $2, $3 }' | sort >theirs.txt || return
    fatlink ls "$1" --format cubin --kernels --json | jq -r '.[] | (.arch | rtrimstr("f")) as $arch | .kernels[] |
        "\($arch) \(.name): REG:\(.registers) STACK:\(.stack // "UNKNOWN") SHARED:\(.shared)"' |
        sort >ours.txt || return
    same_lines ours.txt theirs.txt || return
    wc -l <ours.txt
}
