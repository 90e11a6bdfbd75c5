//! The last release and this code share one Redis, or one Postgres table, as they do during a deploy.
//! `tests/release/run` builds the release, and then runs this.

mod common;

use std::{
    env,
    io::{BufRead, BufReader, Lines, Write},
    process::{Child, ChildStdout, Command, Stdio},
    time::Duration,
};

use common::{CREDITS, LIMITERS, MINUTE, open, spend};
use rl_actix::{Limiter, Period, Store, TestClock};
use rl_test_servers::{Postgres, Redis, Relay};

const ABUSE: Limiter =
    Limiter::ban("abuse", 3, MINUTE, MINUTE).doubling_to(Duration::from_secs(3_600));
const STREAMS: Limiter = Limiter::concurrent("streams", 2, Duration::from_secs(600));

/// `replica.rs`, built against the release. It ends with its input.
struct Released {
    process: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Released {
    fn start(url: &str) -> Self {
        let mut replica =
            Command::new(env::var("RELEASED_REPLICA").expect("run tests/release/run"));
        replica.arg(url).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = replica.spawn().unwrap();
        Self { answers: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    fn spend(&mut self, time: u64, limiter: usize, key: u64, cost: u64) -> String {
        writeln!(self.process.stdin.as_ref().unwrap(), "{time} {limiter} {key} {cost}").unwrap();
        self.answers.next().expect("an answer").unwrap()
    }
}

impl Drop for Released {
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}

#[actix_web::test]
async fn each_keeps_the_others_buckets_whole_on_redis() {
    each_keeps_the_others_buckets_whole(&Redis::start().url()).await;
}

#[actix_web::test]
async fn each_keeps_the_others_buckets_whole_on_postgres() {
    each_keeps_the_others_buckets_whole(&Postgres::start().url()).await;
}

/// A memory store that gets every operation says what each answer must be.
async fn each_keeps_the_others_buckets_whole(url: &str) {
    let clock = TestClock::new();
    let (mut old, new) = (Released::start(url), open(url, &clock).await.unwrap());
    let (memory, mut random) = (Store::memory().clock(&clock).await, fastrand::Rng::with_seed(15));
    let (mut time, mut refused, mut longest_ban) = (0, 0, Duration::ZERO);
    for step in 0..6_000 {
        let pause = if random.u8(..) == 0 { random.u64(..6 * 86_400) } else { random.u64(..3) };
        // Uneven, as real times are. docs/formats.md says why that matters to a token bucket.
        let pause = pause * 1_000_000 + random.u64(..1_000);
        clock.advance(Duration::from_micros(pause));
        time += pause;
        let (number, key) = (random.usize(..LIMITERS.len()), random.u64(..2));
        let cost = if random.u8(..100) == 0 { 0 } else { random.u64(1..6) };
        let (limiter, answer) = match random.u8(..8) {
            0..4 => (LIMITERS[number], old.spend(time, number, key, cost)),
            4..7 => (LIMITERS[number], spend(&new, LIMITERS[number], key, cost).await),
            _ => {
                let mut bans = Vec::new();
                for store in [&memory, &new] {
                    store.strike(ABUSE, key).await.unwrap();
                    bans.push(store.peek(ABUSE, key).await.unwrap());
                }
                assert_eq!(bans[0], bans[1], "step {step}");
                longest_ban = longest_ban.max(bans[0].retry_after().unwrap_or_default());
                continue;
            }
        };
        assert_eq!(answer, spend(&memory, limiter, key, cost).await, "step {step}: {limiter:?}");
        refused += usize::from(answer.starts_with("false"));
    }
    assert!(
        (200..3_200).contains(&refused) && longest_ban > 4 * MINUTE,
        "{refused} {longest_ban:?}"
    );
}

#[actix_web::test]
async fn the_release_keeps_holds_and_does_not_shorten_the_life_of_credits() {
    let (redis, clock) = (Redis::start(), TestClock::new());
    let mut old = Released::start(&redis.url());
    let replica = async || open(&redis.url(), &clock).await.unwrap();
    let (first, second) = (replica().await, replica().await);
    let permit = first.hold(STREAMS, 7, 2).await.unwrap().unwrap();
    first.acquire(CREDITS, 7, 1).await.unwrap();
    for limiter in 0..LIMITERS.len() - 1 {
        for cost in [1, 1, 0] {
            assert!(old.spend(0, limiter, 7, cost).starts_with("true"));
            assert!(second.hold(STREAMS, 7, 1).await.unwrap().is_none());
        }
    }
    old.spend(0, 0, 7, 1);
    let years = redis.command::<u64>(&["TTL", "rl:n:7"]) / (365 * 86_400);
    assert!(years > 200, "{years}");

    drop(permit);
    while second.hold(STREAMS, 7, 2).await.unwrap().is_none() {
        assert!(redis.script_calls() < 10_000, "the hold was never released");
    }
}

#[actix_web::test]
async fn closed_periods_are_whole_once_this_code_has_had_the_last_word() {
    const DAY: u64 = 86_400_000_000;
    let (redis, postgres) = (Redis::start(), Postgres::start());
    let (number, overage) = (5, LIMITERS[5]);
    for url in [redis.url(), postgres.url()] {
        let clock = TestClock::new();
        let (mut old, new) = (Released::start(&url), open(&url, &clock).await.unwrap());
        // The release opens each period, and spends before and after this code does.
        for day in 0..3 {
            assert!(old.spend(day * DAY, number, 7, 1).starts_with("true 29 "), "{url}");
            assert_eq!(new.acquire(overage, 7, 10).await.unwrap().used(), 11);
            assert!(old.spend(day * DAY, number, 7, 3).starts_with("true 16 "), "{url}");
            assert_eq!(new.acquire(overage, 7, 100 + day).await.unwrap().used(), 114 + day);
            clock.advance(Duration::from_micros(DAY));
        }
        assert!(old.spend(3 * DAY, number, 7, 5).starts_with("true 25 "), "{url}");
        let closed = new.closed_periods(overage, 7).await.unwrap();
        assert_eq!(Vec::from_iter(closed.iter().map(|it| it.used())), [116, 115, 114]);
        // A billing job does not know which callers' plans are soft.
        let as_declared = Limiter::calendar("overage", 30, Period::Day);
        assert_eq!(new.closed_periods(as_declared, 7).await.unwrap(), closed);
        assert_eq!(new.peek(overage, 7).await.unwrap().used(), 5);
    }
}

/// The release writes the caller's value many times before this code can ask what its call did.
#[actix_web::test]
async fn the_release_keeps_the_trace_of_a_call_whose_reply_was_lost() {
    let (redis, postgres, clock) = (Redis::start(), Postgres::start(), TestClock::new());
    let before_redis = Relay::start(&redis);
    let (before_postgres, relayed) = Relay::before_postgres(&postgres, Duration::ZERO);
    for (url, relayed, relay, write) in [
        (redis.url(), before_redis.url(), before_redis, "EVALSHA"),
        (postgres.url(), relayed, before_postgres, "_write("),
    ] {
        let (mut old, new) = (Released::start(&url), open(&relayed, &clock).await.unwrap());
        new.acquire(CREDITS, 7, 1).await.unwrap();
        let direct = open(&url, &clock).await.unwrap();
        // The connection stays open and silent, so this code starts no refund until it is cut.
        relay.cut_off_after(write);
        let lost = actix_web::rt::spawn({
            let new = new.clone();
            async move { new.acquire(CREDITS, 7, 100).await }
        });
        while direct.peek(CREDITS, 7).await.unwrap().used() < 101 && !lost.is_finished() {}
        for limiter in 0..LIMITERS.len() {
            for cost in [1, 2] {
                assert!(old.spend(0, limiter, 7, cost).starts_with("true"));
            }
        }
        assert_eq!(direct.peek(CREDITS, 7).await.unwrap().used(), 103, "{url}");
        relay.cut_connections();
        lost.await.unwrap().unwrap_err();
        new.flush().await.unwrap();
        assert!(old.spend(0, LIMITERS.len() - 1, 7, 1).starts_with("true 296 "), "{url}");
    }
}
