//! A Redis that is far away, or is offered more than it can carry. Every store here has the default
//! deadline.

use std::{
    cell::RefCell,
    rc::Rc,
    time::{Duration, Instant},
};

use actix_web::{App, http::StatusCode, rt, test, web};
use futures_util::{FutureExt, future::join_all};
use rl_actix::{Limiter, RateLimited, RedisOptions, Store, TrustedProxies, rate_limited};
use rl_test_servers::{Cluster, Redis, Relay};

use super::work::CALLERS;
use crate::{
    apps::{HOUR, MINUTE, PLENTY, Running, Setup, Via, request},
    report::{median, ratio, row, table},
};

const ROUNDS: usize = 7;
const LENGTH: Duration = Duration::from_secs(3);
const MILLISECOND: Duration = Duration::from_millis(1);

const WINDOW: Limiter = window("window", HOUR);
/// No token returns during a run, so the buckets show what was charged.
const BUCKET: Limiter =
    Limiter::token_bucket("bucket", PLENTY as u64, 10_000, Duration::from_hours(366 * 24));
const COST: u64 = 100;
/// Each caller starts a round having spent this. So large a debt needs the script's long
/// multiplication, which makes every spend costly enough for one thread to overload Redis.
const FIRST_DEBT: u64 = 10 * COST;

const fn window(name: &'static str, length: Duration) -> Limiter {
    Limiter::sliding_window(name, PLENTY as u64, length)
}

pub async fn run() {
    let redis = Redis::start();
    let far = Relay::delayed(&redis, 100 * MILLISECOND);
    let steady = offer(&redis, &far.url(), WINDOW, 10_000.0).await;
    let (mut capacities, mut near_rounds, mut far_rounds) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let capacity = capacity(&redis).await;
        near_rounds.push(offer(&redis, &redis.url(), BUCKET, 2.0 * capacity).await);
        far_rounds.push(offer(&redis, &far.url(), BUCKET, 2.0 * capacity).await);
        capacities.push(capacity);
    }
    table(
        "Redis: one worker offers spends at a steady rate",
        &[
            "",
            "offered/s",
            "decided/s",
            "x capacity",
            "Redis busy, %",
            "p50, ms",
            "failed",
            "at once",
            "failed but charged",
        ],
    );
    report("a window, 100 ms away", &[steady], None);
    report("a token bucket, near, at twice the capacity", &near_rounds, Some(&capacities));
    report("a token bucket, 100 ms away, at twice the capacity", &far_rounds, Some(&capacities));
    round_trips(&redis).await;
}

/// What came of one round of offering spends.
struct Round {
    offered_each_second: f64,
    decided_each_second: f64,
    redis_busy_percent: f64,
    median_millis: f64,
    failed: usize,
    failed_at_once: usize,
    failed_but_charged: usize,
}

/// Rates and times are the medians of the rounds, and counts are their sums.
fn report(name: &str, rounds: &[Round], capacities: Option<&[f64]>) {
    let middle = |figure: fn(&Round) -> f64| format!("{:.0}", median(rounds.iter().map(figure)));
    let sum = |count: fn(&Round) -> usize| rounds.iter().map(count).sum::<usize>().to_string();
    let decided = Vec::from_iter(rounds.iter().map(|round| round.decided_each_second));
    let cells = [
        middle(|round| round.offered_each_second),
        middle(|round| round.decided_each_second),
        capacities.map(|capacities| ratio(&decided, capacities)).unwrap_or_default(),
        middle(|round| round.redis_busy_percent),
        middle(|round| round.median_millis),
        sum(|round| round.failed),
        sum(|round| round.failed_at_once),
        sum(|round| round.failed_but_charged),
    ];
    row(name, cells);
}

/// Decisions a second when 512 tasks each ask again as soon as they are answered.
async fn capacity(redis: &Redis) -> f64 {
    const TASKS: u32 = 512;
    start_afresh(redis, BUCKET).await;
    let store = connected(Store::redis(redis.url())).await;
    let start = Instant::now();
    let task = |first: u32| {
        let store = store.clone();
        rt::spawn(async move {
            let mut decided = 0;
            while start.elapsed() < LENGTH {
                store.acquire(BUCKET, (first + decided * TASKS) % CALLERS, COST).await.unwrap();
                decided += 1;
            }
            decided
        })
    };
    let decided: u32 = join_all((0..TASKS).map(task)).await.into_iter().map(Result::unwrap).sum();
    f64::from(decided) / start.elapsed().as_secs_f64()
}

/// Empties Redis, and gives each caller its first debt. Returns a store that waits patiently.
async fn start_afresh(redis: &Redis, limiter: Limiter) -> Store {
    redis.command::<()>(&["FLUSHALL"]);
    let store = Store::redis(redis.url()).deadline(MINUTE).await.unwrap();
    let spends = (0..CALLERS).map(|caller| store.acquire(limiter, caller, FIRST_DEBT));
    assert!(join_all(spends).await.into_iter().all(|spend| spend.unwrap().allowed()));
    store
}

async fn connected(options: RedisOptions) -> Store {
    let store = options.await.unwrap();
    let start = Instant::now();
    while let Err(error) = store.peek(WINDOW, 0).await {
        assert!(start.elapsed() < 10 * LENGTH, "{error}");
        rt::time::sleep(10 * MILLISECOND).await;
    }
    store
}

#[derive(Default)]
struct Outcomes {
    /// How long each decided spend took.
    millis: Vec<f64>,
    /// When the first spend was decided, and the last.
    first_and_last: Option<(Instant, Instant)>,
    failed: usize,
    /// Without waiting for anything.
    failed_at_once: usize,
}

/// Starts spends at `rate`, whether or not the earlier ones have been answered.
async fn offer(redis: &Redis, url: &str, limiter: Limiter, rate: f64) -> Round {
    let reader = start_afresh(redis, limiter).await;
    let store = connected(Store::redis(url)).await;
    let outcomes = Rc::new(RefCell::new(Outcomes::default()));
    let (cpu_before, start, mut offered) = (redis.cpu_seconds(), Instant::now(), 0);
    while start.elapsed() < LENGTH {
        while f64::from(offered) < start.elapsed().min(LENGTH).as_secs_f64() * rate {
            rt::spawn(spend(store.clone(), limiter, offered % CALLERS, outcomes.clone()));
            offered += 1;
        }
        rt::time::sleep(MILLISECOND).await;
    }
    let redis_busy = (redis.cpu_seconds() - cpu_before) / start.elapsed().as_secs_f64();
    while Rc::strong_count(&outcomes) > 1 {
        rt::time::sleep(MILLISECOND).await;
    }

    // Any call that is still in flight runs before the counts are read.
    rt::time::sleep(500 * MILLISECOND).await;
    let peeks = join_all((0..CALLERS).map(|caller| reader.peek(limiter, caller))).await;
    let spent = peeks.into_iter().map(|peek| peek.unwrap().used() - FIRST_DEBT);
    let charged = spent.sum::<u64>() / COST;
    let Outcomes { millis, first_and_last, failed, failed_at_once } = outcomes.take();
    let (first, last) = first_and_last.expect("no spend was decided");
    Round {
        offered_each_second: f64::from(offered) / LENGTH.as_secs_f64(),
        decided_each_second: millis.len() as f64 / (last - first).as_secs_f64(),
        redis_busy_percent: 100.0 * redis_busy,
        median_millis: median(millis.iter().copied()),
        failed,
        failed_at_once,
        failed_but_charged: charged as usize - millis.len(),
    }
}

async fn spend(store: Store, limiter: Limiter, caller: u32, outcomes: Rc<RefCell<Outcomes>>) {
    let (start, mut spend) = (Instant::now(), std::pin::pin!(store.acquire(limiter, caller, COST)));
    let (outcome, at_once) = match spend.as_mut().now_or_never() {
        Some(outcome) => (outcome, true),
        None => (spend.await, false),
    };
    let mut outcomes = outcomes.borrow_mut();
    match outcome {
        Ok(_) => {
            let now = Instant::now();
            outcomes.millis.push((now - start).as_secs_f64() * 1e3);
            outcomes.first_and_last.get_or_insert((now, now)).1 = now;
        }
        Err(_) => {
            outcomes.failed += 1;
            outcomes.failed_at_once += usize::from(at_once);
        }
    }
}

/// A lone request's time, as a multiple of that of a spend on one key.
async fn round_trips(redis: &Redis) {
    const DELAY: Duration = Duration::from_millis(10);
    let (relay, cluster) = (Relay::delayed(redis, DELAY), Cluster::start());
    let relays = Relay::before_each_node(&cluster, DELAY);
    table("Redis: a lone request, 10 ms away", &["", "p50, ms", "round trips"]);
    for (name, options) in [
        ("one Redis", Store::redis(relay.url())),
        ("Cluster", Store::redis_cluster([relays[0].url()])),
    ] {
        let store = connected(options).await;
        let capped = [window("burst", MINUTE), WINDOW, window("cap", MINUTE).global()];
        let capped = RateLimited::new(&store, capped, TrustedProxies::none());
        let rule_sets = [
            ("one window", RateLimited::new(&store, [WINDOW], TrustedProxies::none()).name("one")),
            ("flood, two windows and a global cap", capped.flood(window("flood", MINUTE))),
        ];
        let mut one_trip = None;
        let mut report = |what: &str, millis: f64| {
            let trips = millis / *one_trip.get_or_insert(millis);
            row(&format!("{name}: {what}"), [format!("{millis:.1}"), format!("{trips:.2}")]);
        };
        for (what, limits) in rule_sets {
            report(what, median_millis(Setup::Ours(Box::new(limits)).start().await).await);
        }
        let limits = RateLimited::new(&store, [], TrustedProxies::none()).name("keys");
        let app = App::new().wrap(limits).default_service(web::to(eight_keys));
        let app = Running::new(test::init_service(app).await);
        report("eight keys", median_millis(app).await);
    }
}

#[rate_limited(window, key = 1)]
#[rate_limited(window, key = 2)]
#[rate_limited(window, key = 3)]
#[rate_limited(window, key = 4)]
#[rate_limited(window, key = 5)]
#[rate_limited(window, key = 6)]
#[rate_limited(window, key = 7)]
#[rate_limited(window, key = 8)]
async fn eight_keys() -> &'static str {
    "served"
}

async fn median_millis(app: Running) -> f64 {
    let mut millis = Vec::new();
    for caller in 0..51 {
        let start = Instant::now();
        assert_eq!(app.count(&mut vec![request(caller, Via::Direct)], StatusCode::OK).await, 1);
        millis.push(start.elapsed().as_secs_f64() * 1e3);
    }
    median(millis)
}
