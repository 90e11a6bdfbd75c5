//! Processes that are stopped, killed, or run out of disk.

use std::{
    fs,
    io::{BufRead, BufReader, Lines},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
    thread,
    time::Duration,
};

use rl_actix::Store;

use crate::{credits_used, new_path, open, support::Example};

/// `spender.rs`, as a process. It is killed on drop.
struct Spender {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
    /// The last count that it printed, which is in milliseconds.
    clock: u64,
    log: String,
}

impl Spender {
    /// Returns once every caller has spent. The shell first runs `prelude`.
    fn start(prelude: &str, path: &Path, arguments: &[&str]) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{prelude}\nexec \"$@\""), "sh"]);
        shell.arg(Example::path("spender")).arg(path).args(arguments);
        let mut process = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut spender = Self { process, lines, clock: 0, log: String::new() };
        spender.run_for(1);
        spender
    }

    fn read_line(&mut self) -> Option<()> {
        let line = self.lines.next()?.unwrap();
        match line.parse() {
            Ok(clock) => self.clock = clock,
            Err(_) => self.log += &line,
        }
        Some(())
    }

    fn run_for(&mut self, milliseconds: u64) {
        let end = self.clock + milliseconds;
        while self.clock < end {
            self.read_line().expect("the spender ended");
        }
    }

    /// Returns its last count.
    fn kill(mut self) -> u64 {
        self.process.kill().unwrap();
        while self.read_line().is_some() {}
        self.clock
    }

    /// Lets its `main` return. Returns its last count and its log.
    fn stop(mut self) -> (u64, String) {
        self.process.stdin.take();
        while self.read_line().is_some() {}
        assert!(self.process.wait().unwrap().success());
        (self.clock, self.log.clone())
    }
}

impl Drop for Spender {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[actix_web::test]
async fn a_clean_stop_loses_nothing_though_the_store_is_never_dropped() {
    let (_dir, path) = new_path();
    let mut spender = Spender::start("", &path, &["100", "3600000"]);
    let error = Store::file(&path).await.unwrap_err().to_string();
    assert!(error.contains("is held by another process"), "{error}");
    spender.run_for(20);
    let (clock, _) = spender.stop();
    let store = open(&path).await;
    assert_eq!((credits_used(&store, "clock").await, store.callers_held()), (clock, 101));
}

#[actix_web::test]
async fn a_kill_at_any_moment_leaves_a_file_that_opens() {
    let ((_dir, path), mut random) = (new_path(), fastrand::Rng::with_seed(15));
    let (mut saved, _) = Spender::start("", &path, &["1000"]).stop();
    let (first, mut during_a_save) = (saved, 0);
    for kill in 0..200 {
        let spender = Spender::start("", &path, &["20", "1"]);
        thread::sleep(Duration::from_micros(random.u64(..20_000)));
        spender.kill();
        during_a_save += usize::from(path.with_extension("new").exists());
        let store = open(&path).await;
        let before = std::mem::replace(&mut saved, credits_used(&store, "clock").await);
        assert!(saved >= before && store.callers_held() == 1_001, "kill {kill}");
    }
    assert!(saved > first && during_a_save >= 20, "{saved}, {during_a_save}");
}

#[actix_web::test]
async fn a_kill_loses_at_most_five_seconds_of_100_000_callers() {
    let (_dir, path) = new_path();
    let mut spender = Spender::start("", &path, &["100000"]);
    spender.run_for(6_000);
    let (clock, store) = (spender.kill(), open(&path).await);
    let saved = credits_used(&store, "clock").await;
    assert!(saved + 5_000 >= clock, "{saved} of {clock} ms were saved");
    assert_eq!(store.callers_held(), 100_001);
}

/// A limit on the size of its files stops a write part of the way, as a full disk does.
#[actix_web::test]
async fn a_full_disk_keeps_the_last_good_file_and_is_logged_once() {
    let (dir, path) = new_path();
    let (clock, _) = Spender::start("", &path, &["1000"]).stop();
    let good = fs::read(&path).unwrap();

    let mut spender = Spender::start("trap '' XFSZ; ulimit -f 16", &path, &["2000", "1"]);
    spender.run_for(200);
    let (counted_on_to, log) = spender.stop();
    assert!(counted_on_to > clock);
    assert_eq!(log.matches("cannot be saved").count(), 1, "{log}");
    assert!(log.contains("ERROR") && log.contains(path.to_str().unwrap()), "{log}");
    assert!(fs::read(&path).unwrap() == good);

    // This one does not try again so soon, so it cannot end in the middle of a save.
    let (_, log) = Spender::start("trap '' XFSZ; ulimit -f 16", &path, &["2000", "60000"]).stop();
    assert!(log.contains("cannot be saved"), "{log}");
    assert!(fs::read(&path).unwrap() == good && fs::read_dir(&dir).unwrap().count() == 2);
}
