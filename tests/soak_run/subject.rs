//! One server process, what its clients saw of it, and the verdict on that.

use std::{
    collections::BTreeMap,
    sync::{Mutex, atomic::Ordering::SeqCst},
    time::{Instant, UNIX_EPOCH},
};

use rl_actix::Limiter;
use rl_test_servers::{Postgres, Redis, wait_until};

use crate::{
    Run,
    clients::HANGS_UP,
    server::{SCARCE, STREAMS, Stats, WINDOW},
    support::{Answer, Example},
};

/// How far the second half's peak may lie above the first half's.
const GROWTH_KIB: usize = 1_024;
/// This caller goes on asking after the load, since only a store that is in use deletes Postgres's old rows.
const STAYS: &str = "192.0.2.250";

/// The store that a server counts in.
#[derive(Clone, Copy)]
pub enum Backing<'a> {
    Memory,
    Redis(&'a Redis),
    Postgres(&'a Postgres),
}

impl Backing<'_> {
    fn name_and_url(self) -> (&'static str, Option<String>) {
        match self {
            Self::Memory => ("memory", None),
            Self::Redis(redis) => ("Redis", Some(redis.url())),
            Self::Postgres(postgres) => ("Postgres", Some(postgres.url())),
        }
    }

    /// Records, such as the published settings, stay. So does the row in which each connection to Postgres
    /// notes its commits.
    fn has_no_callers(self) -> bool {
        match self {
            Self::Memory => true,
            Self::Redis(redis) => redis
                .command::<Vec<String>>(&["KEYS", "*"])
                .iter()
                .all(|key| key.contains("record") || is_kept_for_its_journal(redis, key)),
            Self::Postgres(postgres) => {
                let callers = "key NOT LIKE 'record:%' AND key NOT LIKE '(s:rl-actix-commits,%'";
                let others = format!("{callers} AND key <> 'ip:{STAYS}'");
                postgres.sql(&format!("SELECT count(*) FROM rl_actix WHERE {others}")) == "0"
            }
        }
    }
}

/// A refund that an outage left in doubt keeps its caller's journal for an hour, so that the call can
/// never run late. The key's counts must have expired all the same. `docs/formats.md` has the layout.
fn is_kept_for_its_journal(redis: &Redis, key: &str) -> bool {
    let number = |bytes: &[u8]| bytes.iter().rfold(0, |high, &low| high << 8 | u128::from(low));
    let value = redis.command::<Option<Vec<u8>>>(&["GET", key]).unwrap_or_default();
    let now = UNIX_EPOCH.elapsed().unwrap().as_micros();
    let (mut rest, mut live_ids) = (&value[..], Vec::new());
    while let Some((head, after)) = rest.split_first_chunk::<33>() {
        let (id, expires, size) = (number(&head[1..5]), number(&head[5..12]), number(&head[31..]));
        live_ids.extend((expires > now).then_some(id));
        rest = &after[size as usize..];
    }
    live_ids == [0] && (0..=3_600).contains(&redis.command::<i64>(&["TTL", key]))
}

pub struct Subject<'a> {
    server: Example,
    backing: Backing<'a>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    statuses: BTreeMap<u16, u64>,
    bans: u64,
    samples: Vec<Stats>,
    /// By caller: its limit, and the requests that were served.
    served: BTreeMap<&'static str, (u64, Vec<Served>)>,
}

/// It was decided at some time between the two, and after this many kills of its store.
struct Served {
    sent: Instant,
    answered: Instant,
    kills: u32,
}

impl<'a> Subject<'a> {
    pub fn start(backing: Backing<'a>) -> Self {
        let (_, url) = backing.name_and_url();
        let variables = Vec::from_iter(url.as_deref().map(|url| ("STORE_URL", url)));
        Self { server: Example::start("soak", &variables), backing, seen: Mutex::default() }
    }

    pub fn port(&self) -> u16 {
        self.server.port
    }

    pub fn get(&self, caller: &str, path: &str) -> Answer {
        let answer = self.server.request("GET", path, &[("x-forwarded-for", caller)], "");
        self.count(answer.status);
        answer
    }

    pub fn get_and_record(&self, run: &Run, caller: &'static str, path: &str, limiter: Limiter) {
        let kills_so_far = || match self.backing {
            Backing::Redis(_) => run.kills.load(SeqCst),
            _ => 0,
        };
        let (kills, sent) = (kills_so_far(), Instant::now());
        if self.get(caller, path).status == 200 && kills == kills_so_far() {
            let served = Served { sent, answered: Instant::now(), kills };
            let mut seen = self.seen.lock().unwrap();
            seen.served.entry(caller).or_insert((limiter.limit(), Vec::new())).1.push(served);
        }
    }

    pub fn count(&self, status: u16) {
        *self.seen.lock().unwrap().statuses.entry(status).or_default() += 1;
    }

    pub fn count_ban(&self) {
        self.seen.lock().unwrap().bans += 1;
    }

    pub fn sample(&self) {
        let stats = self.stats();
        self.seen.lock().unwrap().samples.push(stats);
    }

    fn stats(&self) -> Stats {
        serde_json::from_str(&self.server.get("/stats").body).unwrap()
    }

    /// Prints the figures, and panics at the first that is wrong.
    pub fn judge(&self) {
        println!("{}:", self.backing.name_and_url().0);
        let mut seen = std::mem::take(&mut *self.seen.lock().unwrap());
        self.judge_answers(&seen.statuses);
        for (caller, (limit, served)) in &mut seen.served {
            let most = most_in_a_window(served);
            println!("  {caller}: at most {most} served in {WINDOW:?}, of a limit of {limit}");
            assert!(most <= *limit, "a limit was exceeded");
        }
        assert_eq!(seen.served.len(), 3, "a caller was never served");
        let most_streams = self.stats().most_streams as u64;
        println!(
            "  at most {most_streams} streams at once, and {} answers to the banned",
            seen.bans
        );
        assert!(most_streams == STREAMS.limit() && seen.bans > 0);
        judge_memory(&seen.samples);
        self.judge_rest();
        let log = self.server.output();
        assert!(!log.contains("panicked"), "the server panicked:\n{log}");
    }

    fn judge_answers(&self, statuses: &BTreeMap<u16, u64>) {
        println!("  answers by status: {statuses:?}");
        let expected: &[u16] = match self.backing {
            Backing::Memory => &[200, 401, 403, 429],
            _ => &[200, 401, 403, 429, 503],
        };
        let statuses: Vec<_> = statuses.keys().copied().filter(|&status| status != 408).collect();
        assert_eq!(statuses, expected);
    }

    /// Once the load has gone every caller is forgotten, and no hang-up has kept its place in line
    /// or its hold.
    fn judge_rest(&self) {
        wait_until("every caller to be forgotten", || {
            if let Backing::Postgres(_) = self.backing {
                self.get(STAYS, "/");
            }
            self.stats().callers_held == 0 && self.backing.has_no_callers()
        });
        assert_eq!(self.get(HANGS_UP, "/stream").status, 200, "a hold was never released");
        for _ in 0..=SCARCE.limit() {
            assert_eq!(self.get(HANGS_UP, "/wait").status, 200, "a request could not wait");
        }
    }
}

/// The most requests that were surely decided within one window, with no kill between them.
fn most_in_a_window(served: &mut [Served]) -> u64 {
    served.sort_by_key(|request| request.sent);
    let from = |(index, first): (usize, &Served)| {
        let ends = first.sent + WINDOW;
        let later = served[index..].iter().take_while(|request| request.sent < ends);
        later.filter(|request| request.answered < ends && request.kills == first.kills).count()
    };
    served.iter().enumerate().map(from).max().unwrap_or(0) as u64
}

fn judge_memory(samples: &[Stats]) {
    let (first, second) = samples.split_at(samples.len() / 2);
    let peaks =
        |of: fn(&Stats) -> usize| [first, second].map(|half| half.iter().map(of).max().unwrap());
    let [early, late] = peaks(|stats| stats.callers_held);
    println!("  most callers held: {early} in the first half, {late} in the second");
    assert!(late <= early + early / 2, "idle callers were not reclaimed");
    let [early, late] = peaks(|stats| stats.resident_kib);
    println!("  most memory: {early} KiB in the first half, {late} KiB in the second");
    assert!(late <= early + GROWTH_KIB, "memory did not level off");
}
