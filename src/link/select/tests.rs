//! Which images are linked for which GPU.

use crate::link::selection::Group;
use crate::link::testing::Workspace;

/// Each group as `GPU: OBJECT/ARCH ...`.
fn groups(workspace: &Workspace, line: &str) -> Vec<String> {
    let describe = |group: &Group| {
        let images: Vec<String> =
            group.images().map(|image| format!("{}/{}", image.origin(), image.target)).collect();
        workspace.shorten(&format!("{}: {}", group.target, images.join(" ")))
    };
    workspace.select(line, |_, selection| selection.groups.iter().map(describe).collect()).unwrap()
}

fn error(workspace: &Workspace, line: &str) -> String {
    workspace.shorten(&format!("{:#}", workspace.select(line, |_, _| ()).unwrap_err()))
}

#[test]
fn members_are_taken_for_the_host_or_the_device_and_otherwise_left() {
    let workspace = Workspace::new();
    workspace.object("main.o").host(&["main"], &["run"]).ptx("sm_80", &["kernel"], &["helper"]).write();
    workspace.object("unused.o").host(&["other"], &[]).ptx("sm_80", &["spare"], &[]).write();
    workspace.object("deep.o").ptx("sm_80", &["deep"], &[]).write();
    workspace.object("helper.o").ptx("sm_80", &["helper"], &["deep"]).write();
    workspace.object("run.o").host(&["run"], &[]).ptx("sm_80", &["second"], &[]).write();
    workspace.archive("lib.a", &["unused.o", "deep.o", "helper.o", "run.o"]);
    assert_eq!(
        groups(&workspace, "main.o lib.a"),
        ["sm_80: main.o/sm_80 lib.a(run.o)/sm_80 lib.a(helper.o)/sm_80 lib.a(deep.o)/sm_80"]
    );
}

#[test]
fn only_lld_takes_a_member_of_an_earlier_archive() {
    let workspace = Workspace::new();
    workspace.object("main.o").host(&["main"], &["run"]).ptx("sm_80", &["kernel"], &[]).write();
    workspace.object("run.o").host(&["run"], &[]).ptx("sm_80", &["second"], &[]).write();
    workspace.archive("lib.a", &["run.o"]);
    assert_eq!(groups(&workspace, "lib.a main.o"), ["sm_80: main.o/sm_80"]);
    assert_eq!(groups(&workspace, "ld.lld lib.a main.o"), ["sm_80: main.o/sm_80 lib.a(run.o)/sm_80"]);
}

#[test]
fn each_gpu_gets_the_closest_image_of_each_object() {
    let workspace = Workspace::new();
    workspace.object("a.o").ptx("sm_86", &["a"], &[]).write();
    workspace
        .object("b.o")
        .ptx("sm_75", &["b"], &[])
        .ptx("sm_80", &["b"], &[])
        .ptx("sm_90", &["b"], &[])
        .write();
    assert_eq!(groups(&workspace, "a.o b.o --gpu=sm_89"), ["sm_89: a.o/sm_86 b.o/sm_80"]);
    assert_eq!(error(&workspace, "a.o --gpu=sm_75"), "none of the inputs has device code that sm_75 can run");
}

#[test]
fn a_looser_fit_is_linked_too_if_it_is_other_code() {
    let workspace = Workspace::new();
    workspace.object("merged.o").ptx("sm_80", &["a"], &[]).ptx("sm_86", &["b"], &[]).write();
    assert_eq!(groups(&workspace, "merged.o --gpu=sm_86"), ["sm_86: merged.o/sm_86 merged.o/sm_80"]);
}

#[test]
fn a_gpu_that_only_a_library_has_is_left_out_if_it_cannot_be_linked() {
    let workspace = Workspace::new();
    workspace.object("main.o").ptx("sm_86", &["callback"], &[]).write();
    workspace.object("lib.o").ptx("sm_80", &["library"], &["callback"]).write();
    assert_eq!(groups(&workspace, "main.o lib.o"), ["sm_86: main.o/sm_86 lib.o/sm_80"]);
}

#[test]
fn host_and_device_may_not_take_different_definitions() {
    let workspace = Workspace::new();
    workspace.object("main.o").host(&["main", "f"], &[]).ptx("sm_80", &["kernel"], &["f"]).write();
    workspace.object("f.o").host(&["f"], &[]).ptx("sm_80", &["f"], &[]).write();
    workspace.archive("lib.a", &["f.o"]);
    assert_eq!(
        error(&workspace, "main.o lib.a"),
        "the host takes 'f' from main.o, but sm_80 would get another definition of it, from lib.a(f.o)"
    );
}

#[test]
fn unreadable_symbols_are_reported_and_never_taken_for_none() {
    let workspace = Workspace::new();
    workspace.object("main.o").ptx("sm_80", &["kernel"], &["helper"]).write();
    workspace.object("helper.o").ptx("sm_80", &["helper"], &[]).write();
    workspace.object("junk.o").image("sm_80", b"junk").write();
    workspace.archive("good.a", &["helper.o"]);
    workspace.archive("bad.a", &["junk.o"]);
    let cause = "the image for sm_80: cannot read the symbols of unknown data";
    assert_eq!(error(&workspace, "main.o junk.o good.a"), format!("junk.o: {cause}"));
    let unread = workspace.select("main.o bad.a", |_, selection| selection.unread().join("\n")).unwrap();
    assert_eq!(workspace.shorten(&unread), format!("bad.a(junk.o): {cause}"));
}
