//! Links seeded random programs, and checks that a link which succeeds has lost nothing.
//!
//! Each definition has a constant of its own, so the machine code shows which one an image holds.

mod observation;
mod pool;
mod program;
mod rule;

use std::collections::BTreeSet;
use std::fs;

use self::observation::Observation;
use self::pool::{Role, Runtime, Unit};
use self::program::{Place, Program};
use self::rule::{Linked, UNNEEDED};
use crate::harness::Sandbox;

const DEFAULT_SEEDS: u64 = 18;

/// Compiles the units that no earlier program needed, and makes the archives and `main.o`.
fn prepare(sandbox: &Sandbox, program: &Program) {
    for (unit, _) in program.units.iter().filter(|(unit, _)| !sandbox.path(&unit.object()).exists()) {
        let folder = format!("u{}", unit.id);
        fs::create_dir(sandbox.path(&folder)).unwrap();
        sandbox.write(&format!("{folder}/macros.h"), unit.macros());
        let stem = if unit.role == Role::Twin { "twin" } else { &folder };
        sandbox.script("programs-compile", &[&[unit.producer, &folder, stem], unit.gpus].concat()).succeeds();
    }
    for number in 0..2 {
        let archive = format!("lib{number}.a");
        let members: Vec<String> = program.members(number).iter().map(Unit::object).collect();
        sandbox.write(&archive, "!<arch>\n");
        let arguments: Vec<&str> =
            ["rs", &archive].into_iter().chain(members.iter().map(String::as_str)).collect();
        sandbox.run("ar", &arguments).succeeds();
    }
    sandbox.write("main.c", program.main());
    sandbox.run("gcc", &["-fPIC", "-c", "main.c"]).succeeds();
}

enum Failure {
    Refused(String),
    DoesNotRun(String),
}

/// `tools` is `fatlink`, `dlink` or `stock`.
fn link<'a>(sandbox: &Sandbox, program: &'a Program, tools: &str) -> Result<Linked<'a>, Failure> {
    let mut messages = String::new();
    let mut step = |output: &str, units: Vec<Unit>, named: Vec<Unit>, inputs: Vec<String>| {
        let list = |words: BTreeSet<&str>| Vec::from_iter(words).join(",");
        let producers = list(units.iter().map(|unit| unit.producer).collect());
        // nvcc and clang's old driver must be told the GPUs.
        let leaders = if named.is_empty() { &units } else { &named };
        let gpus = list(leaders.iter().flat_map(|unit| unit.gpus).copied().collect());
        let options = [tools, program.linker, &producers, &gpus, output];
        let arguments: Vec<&str> = options.into_iter().chain(inputs.iter().map(String::as_str)).collect();
        let outcome = sandbox.script("programs-link", &arguments);
        messages += &format!("{}\n", outcome.stderr);
        if outcome.is_success() { Ok(()) } else { Err(Failure::Refused(outcome.stderr)) }
    };
    let partial = program.units_in(|place| place == Place::Partial);
    if !partial.is_empty() {
        step("partial.o", partial.clone(), partial.clone(), partial.iter().map(Unit::object).collect())?;
    }
    let rest = program.units_in(|place| place != Place::Partial);
    let rest = if rest.is_empty() { partial } else { rest };
    step("app", rest, program.units_in(|place| place == Place::Line), program.line())?;

    let outcome = sandbox.script("programs-observe", &[]);
    if !outcome.is_success() {
        return Err(Failure::DoesNotRun(format!("{}\n{}", outcome.stdout, outcome.stderr)));
    }
    Ok(Linked { program, seen: Observation::parse(&outcome.stdout), messages })
}

/// The error says why the stock tools are no reference for this program.
fn right_stock_link<'a>(sandbox: &Sandbox, program: &'a Program) -> Result<Linked<'a>, String> {
    let stock = link(sandbox, program, "stock").map_err(|failure| match failure {
        Failure::Refused(messages) => messages.lines().next().unwrap_or_default().to_owned(),
        Failure::DoesNotRun(_) => "the program fails".to_owned(),
    })?;
    stock.faults().into_iter().next().map_or(Ok(stock), Err)
}

/// What `fatlink check` holds against the last program, which has kept the promise. After a warning it may
/// rightly fail.
fn false_alarm(sandbox: &Sandbox, linked: &Linked) -> Option<String> {
    if linked.messages.contains("warning") {
        return None;
    }
    let outcome = sandbox.run(env!("CARGO_BIN_EXE_fatlink"), &["check", "app"]);
    (!outcome.is_success()).then(|| format!("fatlink check fails:\n{}{}", outcome.stdout, outcome.stderr))
}

/// Like nvcc's, this link takes every archive member, needed or not.
fn faults_of_device_link(sandbox: &Sandbox, program: &Program, must_link: bool) -> Vec<String> {
    match link(sandbox, program, "dlink") {
        Ok(linked) => linked.faults().into_iter().filter(|fault| !fault.ends_with(UNNEEDED)).collect(),
        Err(Failure::Refused(messages)) if must_link || messages.contains("panicked") => vec![messages],
        Err(Failure::Refused(messages)) => {
            println!("fatlink nvcc -dlink: {messages}");
            Vec::new()
        }
        Err(Failure::DoesNotRun(output)) => vec![format!("the program fails:\n{output}")],
    }
}

fn check(runtime: Runtime) {
    let seeds = std::env::var("FATLINK_TEST_SEEDS").map_or(DEFAULT_SEEDS, |count| count.parse().unwrap());
    let (sandbox, pool) = (Sandbox::new(), pool::units(runtime));
    let (mut linked, mut compared) = (0, 0);
    let mut reports: Vec<String> = Vec::new();
    for seed in 0..seeds {
        let program = Program::draw(&pool, seed);
        prepare(&sandbox, &program);
        let mut faults: Vec<String> = Vec::new();
        let stock = right_stock_link(&sandbox, &program)
            .inspect_err(|why| println!("{runtime:?} seed {seed}, stock tools: {why}"))
            .ok();
        if let Some(stock) = &stock {
            compared += 1;
            faults.extend(false_alarm(&sandbox, stock));
        }
        match link(&sandbox, &program, "fatlink") {
            Ok(ours) => {
                linked += 1;
                faults.extend(ours.faults());
                faults.extend(ours.stray_code());
                faults.extend(stock.iter().flat_map(|stock| ours.differences_from(stock)));
                if faults.is_empty() {
                    faults.extend(false_alarm(&sandbox, &ours));
                }
            }
            Err(Failure::Refused(messages)) if stock.is_some() || messages.contains("panicked") => {
                faults.push(format!("the link should succeed:\n{messages}"));
            }
            Err(Failure::Refused(messages)) => println!("{runtime:?} seed {seed}, fatlink: {messages}"),
            Err(Failure::DoesNotRun(output)) => faults.push(format!("the program fails:\n{output}")),
        }
        if runtime == Runtime::Cuda {
            let found = faults_of_device_link(&sandbox, &program, stock.is_some());
            faults.extend(found.into_iter().map(|fault| format!("with fatlink nvcc -dlink: {fault}")));
        }
        if !faults.is_empty() {
            let units: Vec<String> = program.units.iter().map(|placed| format!("  {placed:?}\n")).collect();
            let (linker, line) = (program.linker, program.line().join(" "));
            reports.push(format!(
                "seed {seed}: ld.{linker} main.o {line}\n{}{}",
                units.concat(),
                faults.join("\n")
            ));
        }
    }
    println!(
        "{runtime:?}: of {seeds} programs, fatlink linked {linked}, and the stock tools were right for {compared}"
    );
    assert!(reports.is_empty(), "{}", reports.join("\n\n"));
    assert!(2 * linked >= seeds && compared > 0, "too few programs link for the test to mean much");
}

#[test]
fn cuda_links_lose_nothing() {
    check(Runtime::Cuda);
}

#[test]
fn hip_links_lose_nothing() {
    check(Runtime::Hip);
}

#[test]
fn openmp_links_lose_nothing() {
    check(Runtime::OpenMp);
}
