//! The file store beside the memory store: its speed, its pauses, and what a kill loses.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use actix_web::rt::System;
use rl_actix::{Limiter, Store};
use tempfile::TempDir;

use crate::{
    apps::{HOUR, PLENTY, Setup, Via, address, at_random},
    report::{median, paired, row, table},
};

const API: Limiter = Limiter::sliding_window("api", PLENTY as u64, HOUR);

pub async fn run() {
    let dir = TempDir::new().unwrap();
    table(
        "File: a whole request",
        &["callers", "memory, ns", "file, ns", "x memory", "of the means"],
    );
    for callers in [1, 100_000, 1_000_000] {
        speed(&dir.path().join(format!("speed-{callers}")), callers).await;
    }
    pauses(&dir.path().join("pauses")).await;
}

/// The two take turns for 8 s, in which the file is saved several times. Means count those rounds too.
async fn speed(path: &Path, callers: u32) {
    let mut apps = Vec::new();
    for store in [Store::memory().await, Store::file(path).await.unwrap()] {
        let app = Setup::ours_on(&store, PLENTY, HOUR).start().await;
        app.time(0..callers, Via::Direct).await;
        apps.push((app, Vec::new()));
    }
    let started = Instant::now();
    for round in (0..).take_while(|_| started.elapsed().as_secs() < 8) {
        for turn in [round % 2, 1 - round % 2] {
            let (app, times) = &mut apps[turn as usize];
            times.push(app.time(at_random(round, 1_000, callers), Via::Direct).await);
        }
    }
    let (memory, file) = (&apps[0].1, &apps[1].1);
    let ratios =
        [paired(file, memory, |a, b| a / b), file.iter().sum::<f64>() / memory.iter().sum::<f64>()];
    let times = [memory, file].map(|times| format!("{:.0}", median(times.clone())));
    row(&callers.to_string(), times.into_iter().chain(ratios.map(|ratio| format!("{ratio:.3}"))));
}

/// Times every spend. The memory store shows how long the machine itself holds one up, both when it
/// is quiet and while the file store is being saved. A spend that waits for a save sleeps on a lock,
/// and one whose core is taken from it does not.
async fn pauses(path: &Path) {
    const CALLERS: u32 = 1_000_000;
    table(
        "File: spends during saves of a million callers",
        &["", "saves", "spends", "p99.99, µs", "longest, µs", "over 2 ms", "of those, on a lock"],
    );
    let file = Store::file(path).save_every(Duration::from_millis(100)).await.unwrap();
    let saved_at = || path.metadata().unwrap().modified().unwrap();
    for (name, store, keeps_saving) in [
        ("memory", Store::memory().await, false),
        ("file", file.clone(), true),
        ("memory, while the file is saved", Store::memory().await, true),
    ] {
        for caller in 0..CALLERS {
            store.acquire(API, address(caller), 1).await.unwrap();
        }
        let (mut times, mut saves) = (vec![1; 8_000_000], vec![saved_at()]);
        let (mut sleeps, mut long_on_a_lock) = (times_slept(), 0);
        for (round, times) in (0..).zip(times.chunks_mut(10_000)) {
            for (caller, time) in at_random(round, times.len(), CALLERS).zip(times) {
                let started = Instant::now();
                store.acquire(API, address(caller), 1).await.unwrap();
                *time = started.elapsed().as_micros() as usize;
                // No spend that slept is as quick as this.
                if *time > 10 {
                    let before = std::mem::replace(&mut sleeps, times_slept());
                    long_on_a_lock += usize::from(*time > 2_000 && sleeps > before);
                }
            }
            if keeps_saving {
                file.acquire(API, address(0), 1).await.unwrap();
            }
            saves.push(saved_at());
            sleeps = times_slept();
        }
        saves.dedup();
        times.sort_unstable();
        let (count, slow) = (times.len(), times.iter().filter(|&&time| time > 2_000).count());
        let figures = [
            saves.len() - 1,
            count,
            times[count - count / 10_000],
            times[count - 1],
            slow,
            long_on_a_lock,
        ];
        row(name, figures.map(|figure| figure.to_string()));
    }
    println!("\nThe file holds {} bytes.", path.metadata().unwrap().len());
}

fn times_slept() -> u64 {
    let status = fs::read_to_string("/proc/thread-self/status").expect("this section needs Linux");
    let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    count.unwrap().trim().parse().unwrap()
}

/// Kills 200 processes of 100,000 callers each, ten at a time, at seeded moments.
pub fn kills() {
    let lane = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        // Every other kill is aimed at a save.
        Vec::from_iter((0..20).map(|kill| kill_after(random.u64(..4_200), kill % 2 == 1)))
    };
    let outcomes: Vec<_> = thread::scope(|scope| {
        let lanes = Vec::from_iter((0..10).map(|seed| scope.spawn(move || lane(seed))));
        lanes.into_iter().flat_map(|lane| lane.join().unwrap()).collect()
    });
    table("File: kills", &["kills", "during a save", "files that opened", "most lost, ms"]);
    let during_a_save = outcomes.iter().filter(|(during, _)| *during).count() as u64;
    let losses = Vec::from_iter(outcomes.iter().filter_map(|&(_, lost)| lost));
    let figures = [during_a_save, losses.len() as u64, *losses.iter().max().unwrap()];
    row(&outcomes.len().to_string(), figures.map(|figure| figure.to_string()));
}

/// Whether a save was under way, and how many milliseconds were lost if the file opens.
fn kill_after(milliseconds: u64, waits_for_a_save: bool) -> (bool, Option<u64>) {
    let dir = TempDir::new().unwrap();
    let (path, half_saved) = (dir.path().join("counts"), dir.path().join("counts.new"));
    let mut victim = Command::new(env::current_exe().unwrap());
    let mut victim = victim.arg("victim").arg(&path).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(victim.stdout.take().unwrap()).lines();
    let mut counts = lines.map(|line| line.unwrap().parse::<u64>().unwrap());
    let is_due = |&count: &u64| count >= milliseconds && (!waits_for_a_save || half_saved.exists());
    let due = counts.find(is_due).unwrap();
    victim.kill().unwrap();
    victim.wait().unwrap();
    let last = counts.last().unwrap_or(due);
    let saved = System::new().block_on(async {
        let during = half_saved.exists();
        let Ok(store) = Store::file(&path).await else { return (during, None) };
        (during, Some(store.peek(API, "clock").await.unwrap().used()))
    });
    (saved.0, saved.1.map(|saved| last.saturating_sub(saved)))
}

/// Spends until it is killed, or for a minute. `"clock"` spends a token for each millisecond.
pub async fn victim(path: &str) {
    let store = Store::file(path).await.unwrap();
    for caller in 0..100_000 {
        store.acquire(API, address(caller), 1).await.unwrap();
    }
    let (started, mut counted) = (Instant::now(), 0);
    while counted < 60_000 {
        thread::sleep(Duration::from_millis(2));
        for caller in at_random(counted, 20, 100_000) {
            store.acquire(API, address(caller), 1).await.unwrap();
        }
        let passed = started.elapsed().as_millis() as u64 - counted;
        counted = store.acquire(API, "clock", passed).await.unwrap().used();
        println!("{counted}");
    }
}
