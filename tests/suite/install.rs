//! What an installation offers beside the work itself: help, manual pages, completions and shims.

use crate::harness::{Sandbox, assert_contains};

const PROGRAMS: [&str; 4] = ["fatlink", "fatlink-pack", "fatlink-embed", "fatlink-ld"];

#[test]
fn every_program_and_command_has_help_with_examples() {
    let sandbox = Sandbox::new("");
    for program in PROGRAMS {
        sandbox.prints(&format!("{program} --version"), &format!("{program} {}", env!("CARGO_PKG_VERSION")));
        assert_contains(&sandbox.ok(&format!("{program} --help")), &["Usage: ", "Examples:"]);
    }
    sandbox.prints(
        r"for command in $(fatlink --help | sed -n '/^Commands:/,/^$/s/^  \([a-z]\+\) .*/\1/p' | grep -v help); do
            fatlink $command --help | grep -q ^Example && echo $command
        done | xargs",
        "shims ls extract size diff check prune cache manuals",
    );
}

#[test]
fn manual_pages_open_and_have_every_option_of_the_help() {
    let sandbox = Sandbox::new("fatlink manuals share");
    sandbox.prints(
        "for command in fatlink{,-pack,-embed,-ld} fatlink\\ {ls,shims,prune}; do
            MANWIDTH=200 man --warnings -M share/man $command > page 2> warnings; cat warnings
            for option in $($command --help | grep -oE -- ' --[a-z-]+'); do grep -qF -- $option page || echo $command $option; done
        done; ls share/man/man1 | wc -l",
        "13",
    );
}

#[test]
fn completions_work_in_bash_fish_and_zsh() {
    let sandbox = Sandbox::new("fatlink manuals share");
    for (line, expected) in [
        ("fatlink pru", "prune"),
        ("fatlink ls --kernels --summ", "--summary"),
        ("fatlink-ld --print-sel", "--print-selection"),
        ("fatlink-embed --exp", "--export-kernels"),
        ("fatlink-pack --arc", "--archive"),
    ] {
        sandbox.prints(
            &format!(
                "set +eu; COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); source share/bash-completion/completions/$COMP_WORDS.bash
                $(complete -p $COMP_WORDS | grep -o ' _[^ ]*') $COMP_WORDS ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo $COMPREPLY"
            ),
            expected,
        );
        sandbox.prints(
            &format!("HOME=$PWD fish --no-config -c 'set fish_complete_path share/fish/vendor_completions.d; complete -C \"{line}\"' | cut -f1"),
            expected,
        );
    }
    sandbox.prints(
        "for file in share/zsh/site-functions/*; do zsh -n $file; done
        zsh -fc 'fpath=($PWD/share/zsh/site-functions $fpath); autoload compinit; compinit -uD; echo $_comps[fatlink-ld]'",
        "_fatlink-ld",
    );
}

#[test]
fn shims_are_private_repeatable_and_replace_nothing_else() {
    let sandbox = Sandbox::new("for i in $(seq 8); do fatlink shims > said.$i & done; wait");
    sandbox.prints("cat said.* | uniq | wc -l; stat -c %a \"$(fatlink shims)\"; $(fatlink shims)/llvm-offload-binary --version | cut -d' ' -f1", "1\n700\nfatlink-pack");
    sandbox.fails(
        "mkdir bin; echo real > bin/ld; fatlink shims bin",
        &["bin/ld: something that is not fatlink's has that name"],
    );
    sandbox.prints("cat bin/ld; ls -A bin", "real\nld");
}

#[test]
fn a_shim_folder_that_others_can_write_to_is_closed_again() {
    Sandbox::new("shims=$(fatlink shims); chmod 777 $shims $shims/..")
        .prints("shims=$(fatlink shims); stat -c %a $shims $shims/..", "755\n755");
}

/// `install FOLDER` copies the programs there.
const INSTALL: &str = "install() { mkdir -p $1; cp $(command -v fatlink fatlink-{pack,embed,ld}) $1; }
    kern top 1; mainc top";

#[test]
fn shims_survive_an_upgrade_in_place_or_to_another_folder() {
    Sandbox::new("").with_words(INSTALL).prints(
        "install plain; B=-B$(plain/fatlink shims); rm -r plain; install plain; occ top.c main.c; go main.o top.o
        install 1.0; mkdir bin; ln -rs 1.0/* bin; B=-B$(PATH=$PWD/bin:$PATH fatlink shims)
        mv 1.0 1.1; ln -frs 1.1/* bin; gcc $B main.o top.o $OMPLIB -lomp -lomptarget -o app; ./app",
        "top=1\ntop=1",
    );
}

#[test]
fn shims_outlast_the_clearing_of_caches() {
    Sandbox::new("").ok("export HOME=$PWD XDG_CACHE_HOME=$PWD/.cache; unset XDG_DATA_HOME; shims=$(fatlink shims); rm -rf .cache; test -x $shims/ld");
}

#[test]
fn without_a_usable_home_the_shims_go_elsewhere_rather_than_be_missed() {
    Sandbox::new("").with_words(INSTALL).prints(
        "install own; shims=$(XDG_DATA_HOME=/dev/null/absent own/fatlink shims 2> said); grep -c 'warning: cannot make /dev/null' said
        test $shims/ld -ef own/fatlink-ld; stat -c %a $shims; rm -r $shims",
        "1\n700",
    );
}

#[test]
fn a_package_can_move_its_shims_with_its_programs() {
    Sandbox::new("").with_words(INSTALL).prints(
        "install stage/bin; stage/bin/fatlink shims --relative stage/libexec/fatlink > /dev/null; mv stage usr
        occ top.c main.c; gcc -Busr/libexec/fatlink main.o top.o $OMPLIB -lomp -lomptarget -o app; ./app; readlink usr/libexec/fatlink/ld",
        "top=1\n../../bin/fatlink-ld",
    );
}
