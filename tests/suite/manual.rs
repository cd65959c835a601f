//! The commands in the README and the docs run as they stand, and the links lead somewhere.

use std::fs;
use std::path::Path;

use crate::harness::{ROOT, Sandbox, assert_contains};

/// The name, relative to the repository, and the text of each page.
fn pages() -> Vec<(String, String)> {
    let docs = walkdir::WalkDir::new(Path::new(ROOT).join("docs")).sort_by_file_name();
    docs.into_iter()
        .map(|entry| entry.unwrap().into_path())
        .filter(|path| path.extension() == Some("md".as_ref()))
        .chain([Path::new(ROOT).join("README.md")])
        .map(|path| {
            (path.strip_prefix(ROOT).unwrap().display().to_string(), fs::read_to_string(path).unwrap())
        })
        .collect()
}

/// A `console` block is commands after `$`, each followed by all that it prints.
fn check_transcript(sandbox: &Sandbox, page: &str, transcript: &str) {
    assert!(transcript.starts_with("$ "), "{page}: no command starts this block:\n{transcript}");
    for exchange in format!("\n{transcript}").split("\n$ ").skip(1) {
        let (command, shown) = exchange.split_once('\n').unwrap();
        let shows_failure = shown.contains(": error: ") || shown.contains(": cannot run: ");
        let outcome = sandbox.script("manual-commands", &[page, command]).exits(shows_failure.into());
        assert_eq!(outcome.stdout, shown.trim_end(), "{page}: {command}");
    }
}

/// A case takes the block from under its heading, and any other script has the same commands.
fn check_runner(runner: &str, text_before: &str, commands: &str) {
    let text = fs::read_to_string(Path::new(ROOT).join(runner)).unwrap();
    if runner.starts_with("tests/cases/") {
        let heading = text_before.lines().rfind(|line| line.starts_with("## ")).unwrap();
        let is_call = |line: &str| line.contains("run_block ") && line.ends_with(&format!(" '{heading}'"));
        assert!(text.lines().any(is_call), "{runner} does not run the block under {heading:?}");
    } else {
        commands.lines().for_each(|line| assert_contains(&text, &[line.split(" #").next().unwrap().trim()]));
    }
}

#[test]
fn every_block_of_commands_runs() {
    let sandbox = Sandbox::new();
    sandbox.script("manual-inputs", &[]).succeeds();
    let mut blocks = 0;
    for (page, text) in pages() {
        let pieces: Vec<&str> = text.split("```").collect();
        for pair in pieces.chunks_exact(2) {
            let (language, body) = pair[1].split_once('\n').unwrap();
            let runner =
                pair[0].strip_suffix(" -->\n").map(|before| before.rsplit_once("<!-- run by ").unwrap().1);
            match (language, runner) {
                ("text" | "make" | "cmake" | "meson", _) => continue,
                ("sh", Some(runner)) => check_runner(runner, text.split_once(body).unwrap().0, body),
                ("sh", None) => sandbox.script("manual-commands", &[&page, body]).succeeds(),
                ("console", None) => check_transcript(&sandbox, &page, body),
                _ => panic!("{page} has a block that nothing runs:\n{body}"),
            }
            blocks += 1;
        }
    }
    assert!(blocks > 20);
}

/// The anchor that GitHub gives a line, if it is a heading.
fn anchor_of(line: &str) -> Option<String> {
    let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    Some(title.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect())
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    let mut count = 0;
    for (page, text) in pages() {
        let links = text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = Path::new(ROOT).join(&page);
            let path = if file.is_empty() { path } else { path.with_file_name(file) };
            let target = fs::read_to_string(path).unwrap_or_else(|_| panic!("{page}: {link}"));
            let has_anchor = target.lines().filter_map(anchor_of).any(|heading| heading == anchor);
            assert!(anchor.is_empty() || has_anchor, "{page}: {link}");
            count += 1;
        }
    }
    assert!(count > 20);
}
