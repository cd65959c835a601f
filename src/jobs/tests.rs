//! The graph's promises, tested with functions in place of tools.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use anyhow::{Result, bail};

use super::cache::Cache;
use super::{Caching, File, Function, Given, Graph, Input, Job, KeyBuilder, Products, Settings};
use crate::bytes::Rope;
use crate::origin::Origin;
use crate::sys::parallel::JobLimit;
use crate::sys::process::Command;

fn run(graph: &Graph, workers: usize, scratch: &Path, cache: Option<&Path>) -> Result<Products> {
    let identify = |command: &Command, _: &[Arc<File>], key: &mut KeyBuilder| {
        key.field(command.shell_line());
        Ok(())
    };
    graph.run(&Settings {
        limit: JobLimit::Fixed(NonZeroUsize::new(workers).unwrap()),
        memory: || 100,
        scratch,
        cache: cache.map(|folder| Cache { folder: folder.to_owned(), limit: u64::MAX }),
        identify: &identify,
        verbose: false,
        activity: "testing",
    })
}

fn given(path: impl Into<PathBuf>, data: &[u8]) -> Input {
    let origin = Origin::file(Path::new("user.o"));
    let source = Some((origin.clone(), origin.file));
    Given {
        path: path.into(),
        data: data.to_vec().into(),
        patches: Vec::new(),
        source,
        is_whole_file: false,
        relevant: None,
    }
    .into()
}

fn made(path: &str) -> Input {
    Input::Made(path.into())
}

/// A job with one output, which `compute` makes from the joined inputs.
fn job<'a>(
    output: &str,
    inputs: Vec<Input>,
    compute: impl Fn(Vec<u8>) -> Result<Vec<u8>> + Send + Sync + 'a,
) -> Job<'a> {
    let compute = move |inputs: &[Rope], _: &mut Vec<u8>| {
        Ok(vec![compute(inputs.iter().flat_map(Rope::to_vec).collect())?.into()])
    };
    let function = Function { name: "test", parameters: String::new(), compute: Box::new(compute) };
    let base = Job::new(output.to_owned(), format!("making {output}"));
    Job { inputs, function: Some(function), outputs: vec![output.into()], ..base }
}

fn graph<'a>(jobs: impl IntoIterator<Item = Job<'a>>) -> Graph<'a> {
    let mut graph = Graph::default();
    jobs.into_iter().for_each(|job| graph.add(job));
    graph
}

#[test]
fn the_longest_ready_job_starts_first() {
    let started: Mutex<Vec<usize>> = Mutex::default();
    let record = |data: Vec<u8>| {
        started.lock().unwrap().push(data.len());
        Ok(vec![0; 9])
    };
    let jobs = [
        job("after", vec![made("middle")], record),
        job("short", vec![given("1", b"a")], record),
        job("long", vec![given("3", b"aaa")], record),
        job("middle", vec![given("2", b"aa")], record),
    ];
    run(&graph(jobs), 1, Path::new("/scratch"), None).unwrap();
    assert_eq!(*started.lock().unwrap(), [3, 2, 9, 1]);
}

#[test]
fn jobs_run_side_by_side_up_to_the_limit() {
    let (running, most) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let wait_for_three = |data: Vec<u8>| {
        most.fetch_max(running.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        let patience = std::time::Instant::now();
        while most.load(Ordering::SeqCst) < 3 && patience.elapsed().as_secs() < 60 {
            thread::yield_now();
        }
        running.fetch_sub(1, Ordering::SeqCst);
        Ok(data)
    };
    // They all become ready at once, while there is only one worker.
    let readers = (0..12).map(|index| job(&index.to_string(), vec![made("root")], wait_for_three));
    run(&graph(readers.chain([job("root", Vec::new(), Ok)])), 3, Path::new("/scratch"), None).unwrap();
    assert_eq!(most.load(Ordering::SeqCst), 3);
}

#[test]
fn jobs_wait_for_memory_but_one_may_always_run() {
    let (claimed, most) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let hungry = |index: usize, memory: usize| {
        let (claimed, most) = (&claimed, &most);
        let hold = move |data: Vec<u8>| {
            most.fetch_max(claimed.fetch_add(memory, Ordering::SeqCst) + memory, Ordering::SeqCst);
            thread::sleep(std::time::Duration::from_millis(5));
            claimed.fetch_sub(memory, Ordering::SeqCst);
            Ok(data)
        };
        Job { memory: memory as u64, ..job(&index.to_string(), Vec::new(), hold) }
    };
    run(&graph((0..12).map(|index| hungry(index, 40))), 8, Path::new("/scratch"), None).unwrap();
    assert!(most.swap(0, Ordering::SeqCst) <= 100);
    run(&graph((0..3).map(|index| hungry(index, 500))), 8, Path::new("/scratch"), None).unwrap();
    assert_eq!(most.load(Ordering::SeqCst), 500);
}

#[test]
fn an_input_that_is_remade_with_the_same_bytes_still_hits() {
    let cache = tempfile::tempdir().unwrap();
    let computed: Mutex<Vec<&str>> = Mutex::default();
    let link = |source: &[u8]| {
        let note = |name: &'static str, data: Vec<u8>| {
            computed.lock().unwrap().push(name);
            Ok(data.to_ascii_lowercase())
        };
        let jobs = [
            job("first", vec![given("source", source)], |data| note("first", data)),
            job("second", vec![made("first")], |data| note("second", data)),
        ];
        let products = run(&graph(jobs), 1, Path::new("/scratch"), Some(cache.path())).unwrap();
        (products.contents(Path::new("second")).to_vec(), std::mem::take(&mut *computed.lock().unwrap()))
    };
    assert_eq!(link(b"A"), (b"a".to_vec(), vec!["first", "second"]));
    assert_eq!(link(b"A"), (b"a".to_vec(), vec![]));
    assert_eq!(link(b"a"), (b"a".to_vec(), vec!["first"]));
    assert_eq!(link(b"b"), (b"b".to_vec(), vec!["first", "second"]));
}

#[test]
fn a_failure_stops_its_own_run_and_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let jobs = [
        job("bad", vec![given("large", b"large")], |_| bail!("no luck")),
        job("later", vec![given("small", b"s")], |_| panic!("started after a failure")),
        job("dependent", vec![made("bad")], |_| panic!("started without its input")),
    ];
    let error = run(&graph(jobs), 1, folder.path(), None).err().unwrap();
    assert_eq!(format!("{error:#}"), "making bad failed: no luck");

    let (from, to) = (folder.path().join("from"), folder.path().join("to"));
    let mut copy = Command::new("cp");
    copy.args([&from, &to]);
    let (inputs, outputs) = (vec![given(from, b"text")], vec![to.clone()]);
    let copying = Job { inputs, commands: vec![copy], outputs, ..Job::new("copy".into(), "copying".into()) };
    assert_eq!(run(&graph([copying]), 1, folder.path(), None).unwrap().contents(&to).to_vec(), b"text");
}

#[test]
fn an_input_that_no_job_makes_is_an_error() {
    let jobs = [job("a", vec![made("b")], Ok), job("b", vec![made("a")], Ok)];
    let error = run(&graph(jobs), 2, Path::new("/scratch"), None).err().unwrap();
    assert_eq!(error.to_string(), "making a never started, since no job made b");
}

#[test]
fn a_job_that_is_added_later_finds_its_files() {
    let folder = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
    let path = |name: &str| folder.path().join(name);
    let shell = |script: &str, inputs: Vec<Input>, output: &str| {
        let mut command = Command::new("sh");
        command.arg("-ec").arg(format!("cd \"$0\"; {script}")).arg(folder.path());
        let base = Job::new(output.to_owned(), format!("making {output}"));
        Job { inputs, commands: vec![command], outputs: vec![path(output)], ..base }
    };
    let (source, output_of) = (given(path("source"), b"source\n"), |name| Input::Made(path(name)));

    let mut first = shell("echo made >first; echo byproduct >extra", vec![source.clone()], "first");
    first.byproducts.push(path("extra"));
    let mut second = shell("echo * >second", vec![output_of("first")], "second");
    second.follow_up = Some(Box::new(|_| {
        let inputs = vec![source.clone(), output_of("first"), output_of("second")];
        let mut third = shell("cat second source first extra >third", inputs, "third");
        third.follow_up =
            Some(Box::new(|_| Ok(vec![shell("{ cat third; ls; } >last", vec![output_of("third")], "last")])));
        Ok(vec![third])
    }));
    let products = run(&graph([first, second]), 1, folder.path(), None).unwrap();
    let seen = String::from_utf8(products.contents(&path("last")).to_vec()).unwrap();
    assert_eq!(seen, "extra first\nsource\nmade\nbyproduct\nlast\nthird\n");
}

/// One job of a random graph. It reads a source and the outputs of some earlier recipes.
struct Recipe {
    source: u8,
    reads: Vec<usize>,
    /// The earlier recipe whose job adds this one to the graph.
    added_by: Option<usize>,
    /// Few different results, so that different inputs often give the same output.
    modulus: u8,
    is_cached: bool,
}

impl Recipe {
    fn cook(&self, inputs: &[u8]) -> Vec<u8> {
        vec![blake3::hash(inputs).as_bytes()[0] % self.modulus; 1 + usize::from(self.source)]
    }
}

fn jobs_added_by(parent: Option<usize>, recipes: &[Recipe], seed: u64) -> Vec<Job<'_>> {
    let mut jobs: Vec<Job> = Vec::new();
    for (index, recipe) in recipes.iter().enumerate().filter(|(_, recipe)| recipe.added_by == parent) {
        let mut inputs = vec![given(format!("source{index}"), &[recipe.source])];
        inputs.extend(recipe.reads.iter().map(|read| made(&read.to_string())));
        let mut job = job(&index.to_string(), inputs, |data| Ok(recipe.cook(&data)));
        job.function.as_mut().unwrap().parameters = recipe.modulus.to_string();
        job.caching = if recipe.is_cached { Caching::Allowed } else { Caching::NotWorthwhile };
        job.follow_up = Some(Box::new(move |_| Ok(jobs_added_by(Some(index), recipes, seed))));
        jobs.push(job);
    }
    fastrand::Rng::with_seed(seed).shuffle(&mut jobs);
    jobs
}

#[test]
fn any_order_job_count_and_cache_state_give_the_same_outputs() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut recipes: Vec<Recipe> = Vec::new();
        for index in 0..random.usize(1..25) {
            recipes.push(Recipe {
                source: random.u8(..4),
                reads: (0..random.usize(..4).min(index)).map(|_| random.usize(..index)).collect(),
                added_by: (index > 0 && random.bool()).then(|| random.usize(..index)),
                modulus: random.u8(2..6),
                is_cached: random.u8(..5) > 0,
            });
        }
        let cache = tempfile::tempdir().unwrap();
        for round in 0..8 {
            let edited = random.usize(..recipes.len());
            match random.u8(..3) {
                0 => recipes[edited].source = random.u8(..4),
                1 => recipes[edited].modulus = random.u8(2..6),
                _ => {}
            }
            let entries: BTreeMap<PathBuf, Vec<u8>> = fs::read_dir(cache.path())
                .unwrap()
                .map(|entry| entry.unwrap().path())
                .map(|path| (path.clone(), fs::read(path).unwrap()))
                .collect();
            for (path, mut data) in entries {
                match random.u8(..12) {
                    0 => fs::remove_file(path).unwrap(),
                    1 => fs::write(path, &data[..data.len() / 2]).unwrap(),
                    2 if !data.is_empty() => {
                        data[0] ^= 1;
                        fs::write(path, data).unwrap();
                    }
                    _ => {}
                }
            }

            // Only the outputs that no job reads outlast the run.
            let copies = (0..recipes.len())
                .map(|index| job(&format!("copy{index}"), vec![made(&index.to_string())], Ok));
            let graph = graph(jobs_added_by(None, &recipes, random.u64(..)).into_iter().chain(copies));
            let cache = (random.u8(..4) > 0).then_some(cache.path());
            let products = run(&graph, random.usize(1..6), Path::new("/scratch"), cache).unwrap();
            let mut expected: Vec<Vec<u8>> = Vec::new();
            for (index, recipe) in recipes.iter().enumerate() {
                let read = recipe.reads.iter().flat_map(|&read| expected[read].clone());
                expected.push(recipe.cook(&[recipe.source].into_iter().chain(read).collect::<Vec<u8>>()));
                let output = products.contents(Path::new(&format!("copy{index}"))).to_vec();
                assert_eq!(output, expected[index], "seed {seed}, round {round}, job {index}");
            }
        }
    }
}
