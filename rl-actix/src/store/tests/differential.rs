//! Holds the stores together, and so the Rust and the Lua: the memory store and another, on one test
//! clock, get the same seeded traffic and must give the same answers.

use std::{collections::BTreeMap, time::Duration};

use futures_util::future::join_all;
use rl_test_servers::Redis;

use super::traffic::{Traffic, zoned};
use crate::{
    Limiter, Store, TestClock,
    model::{Action, Charge, NEVER, Note, Origin, Reading, Receipt, Status, Tally, Terms},
};

const SEEDS: u64 = 200;
const DEADLINE: Duration = Duration::from_secs(30);
const OPERATIONS_PER_SEED: usize = 600;

/// One operation's charges, once for each store, since a receipt is good only where it was given.
#[derive(Clone)]
struct Twins {
    memory: Vec<Charge>,
    other: Vec<Charge>,
}

impl Twins {
    fn change(&mut self, change: impl Fn(&mut Vec<Charge>)) {
        change(&mut self.memory);
        change(&mut self.other);
    }

    fn is_on_one_key(&self) -> bool {
        self.memory.iter().all(|charge| charge.key == self.memory[0].key)
    }
}

/// How often each kind of case came up, so that the stores cannot agree for want of cases.
#[derive(Debug, Default)]
struct Seen(BTreeMap<&'static str, usize>);

impl Seen {
    fn note(&mut self, kind: &'static str, happened: bool) {
        *self.0.entry(kind).or_default() += usize::from(happened);
    }

    fn note_answer(&mut self, asked: &[Charge], charges: &[Charge]) {
        let any = |test: fn(&Charge) -> bool| charges.iter().any(test);
        let action = asked[0].action;
        self.note("operation", true);
        self.note("served", any(|charge| charge.holds_tokens() && !charge.is_flood()));
        self.note("refused for now", any(|charge| charge.refuses() && charge.reading.wait < NEVER));
        self.note(
            "refused for good",
            any(|charge| charge.refuses() && charge.reading.wait == NEVER),
        );
        self.note("refused by flood", any(|charge| charge.status == Status::Unreached));
        self.note("refused in shadow", any(|charge| charge.is_short() && !charge.refuses()));
        self.note("over its limit", any(|charge| charge.reading.used > charge.limiter.limit()));
        self.note("beyond 32 bits", any(|charge| charge.reading.used > u32::MAX.into()));
        self.note("peek", action == Action::Peek);
        self.note("refund", action == Action::Refund);
        self.note("excess", action == Action::Force);
        self.note("reset", action == Action::Reset);
        self.note("given back", action == Action::GiveBack);
        self.note("a closed period", any(|charge| closed_period(charge).is_some()));
        self.note("an estimate", any(|it| it.limiter.is_calendar() && it.estimate > 0));
        self.note("banned by a strike", action == Action::Strike && charges[0].is_short());
        self.note("banned by hand", action == Action::Ban);
        self.note(
            "refused by a ban",
            action == Action::Spend && any(|it| it.limiter.is_ban() && it.refuses()),
        );
        self.note("held", any(Charge::is_open_hold));
        self.note("refused a hold", any(|it| it.limiter.is_concurrent() && it.refuses()));
        self.note("released", any(|it| it.limiter.is_concurrent() && it.action == Action::Refund));
        self.note(
            "past a soft limit",
            any(|it| it.limiter.soft && it.holds_tokens() && it.remaining() == 0),
        );
    }
}

struct Run<'a> {
    seed: u64,
    traffic: Traffic,
    clock: TestClock,
    memory: Store,
    other: Store,
    /// Spends whose tokens have yet to be refunded or settled.
    unsettled: Vec<Twins>,
    /// Those of them that have a hold.
    holds: Vec<Twins>,
    /// Redis gets a call for each key, as on a cluster.
    apart: bool,
    seen: &'a mut Seen,
}

/// Asks the backend itself, since a process may repeat flood's refusal with an older reading.
async fn decide(store: &Store, charges: &mut [Charge]) {
    store.pipeline().decide_plainly(charges).await.unwrap();
}

/// A lease takes in all of a spend's releases at once, and memory one by one. So on each bucket only
/// the last release's count is the same in both, and only that one is ever stated.
fn answers(charges: &[Charge]) -> Vec<Answer> {
    let answer = |(index, charge): (usize, &Charge)| {
        let is_release = charge.limiter.is_concurrent() && charge.action == Action::Refund;
        let is_stale = is_release && charges[index + 1..].iter().any(|it| it.same_bucket(charge));
        Answer {
            status: charge.status,
            reading: (!is_stale).then_some(charge.reading),
            holds_tokens: charge.holds_tokens(),
            rise: charge.rise,
            closed_period: closed_period(charge),
        }
    };
    charges.iter().enumerate().map(answer).collect()
}

#[derive(Debug, PartialEq)]
struct Answer {
    status: Status,
    reading: Option<Reading>,
    holds_tokens: bool,
    rise: [u64; 2],
    closed_period: Option<Tally>,
}

/// A new subscription would otherwise need the zone that the store remembers.
fn give_zone_if_anchored(charge: &mut Charge) {
    if let Terms::Calendar { anchor: Some(_), .. } = charge.limiter.terms {
        charge.limiter = zoned(charge.limiter);
    }
}

/// Redis may ask for such a charge again, to add its period to the history. In a crowd that would
/// change the order, so it is compared only alone.
fn may_need_billing_day(charge: &Charge) -> bool {
    let brings_it =
        matches!(charge.limiter.terms, Terms::Calendar { anchor: Some(_), zone: Some(_) });
    matches!(charge.action, Action::Force | Action::TakeBack)
        && charge.limiter.has_periods()
        && charge.date().is_some()
        && !brings_it
}

fn closed_period(charge: &Charge) -> Option<Tally> {
    if let Note::Closed(period) = charge.note { Some(period) } else { None }
}

impl<'a> Run<'a> {
    async fn on_redis(seed: u64, server: &Redis, seen: &'a mut Seen) -> Self {
        let (clock, apart) = (TestClock::new(), seed.is_multiple_of(8));
        let redis = Store::redis(server.url()).prefix(format!("seed{seed}")).clock(&clock);
        let redis = if apart { redis.one_key_per_call() } else { redis };
        let redis = redis.deadline(DEADLINE).await.unwrap();
        // Keys share a call only from a connection's second round trip.
        redis.peek(Limiter::sliding_window("connect", 1, Duration::from_secs(1)), 0).await.unwrap();
        Self { apart, ..Self::new(seed, redis, clock, seen).await }
    }

    async fn new(seed: u64, other: Store, clock: TestClock, seen: &'a mut Seen) -> Self {
        let traffic = Traffic::new(seed, &clock);
        let memory = Store::memory().max_keys(100).clock(&clock).await;
        let (unsettled, holds) = Default::default();
        Self { seed, traffic, clock, memory, other, unsettled, holds, apart: false, seen }
    }

    async fn finish(mut self) {
        let mut operations = 0;
        while operations < OPERATIONS_PER_SEED {
            operations += self.step().await;
        }
        // What the last operations left in the store shows only when it is read.
        self.write_every_bucket().await;
    }

    /// Returns how many operations it made.
    async fn step(&mut self) -> usize {
        self.traffic.pass_time();
        let operations = match self.traffic.random.u8(..100) {
            0 | 1 => {
                self.write_every_bucket().await;
                self.traffic.step_clock_back();
                vec![self.any_operation()]
            }
            2 => {
                self.traffic.change_refills();
                // Keys that go apart are all read, even if flood then refuses. That starts a new
                // refill sooner than in memory, where they are not reached.
                if self.apart {
                    self.write_every_bucket().await;
                }
                self.unsettled.clear();
                self.holds
                    .iter_mut()
                    .for_each(|twins| twins.change(|it| it.retain(Charge::is_open_hold)));
                vec![self.any_operation()]
            }
            3..15 => vec![self.any_hold_operation()],
            15..65 => vec![self.any_operation()],
            65..80 => {
                self.start_every_period().await;
                let requests = self.traffic.everyones_request();
                let requests = requests.into_iter().map(|charges| self.prepared(charges));
                requests.filter(|twins| !self.apart || twins.is_on_one_key()).collect()
            }
            _ => {
                self.start_every_period().await;
                self.any_crowd()
            }
        };
        let count = operations.len();
        self.compare(operations).await;
        count
    }

    /// A read takes back due tokens for good in memory, while Redis writes only when it must. That
    /// shows only if the past is then revised, so before the clock steps back,
    /// both are made to write.
    async fn write_every_bucket(&mut self) {
        let keys = self.traffic.one_token_of_everything();
        let operations = keys.map(|charges| self.prepared(charges)).collect();
        self.compare(operations).await;
    }

    /// Redis asks for a spend again if it needs a billing day that the spend did not bring. In a crowd, that
    /// would change the order.
    async fn start_every_period(&mut self) {
        let mut keys = Vec::from_iter(self.traffic.one_token_of_everything());
        keys.iter_mut().for_each(|charges| charges.retain(|it| it.limiter.has_periods()));
        keys.retain(|charges| !charges.is_empty());
        self.compare(keys.into_iter().map(|charges| self.prepared(charges)).collect()).await;
    }

    fn prepared(&self, charges: Vec<Charge>) -> Twins {
        let mut twins = Twins { memory: charges.clone(), other: charges };
        self.memory
            .control()
            .prepare(&self.memory.control().settings(), &mut twins.memory, &[])
            .unwrap();
        self.other
            .control()
            .prepare(&self.other.control().settings(), &mut twins.other, &[])
            .unwrap();
        twins
    }

    fn any_operation(&mut self) -> Twins {
        if !self.unsettled.is_empty() && self.traffic.random.u8(..4) == 0 {
            return self.any_settlement();
        }
        let charges = self.traffic.any_request();
        self.prepared(charges)
    }

    fn any_hold_operation(&mut self) -> Twins {
        if self.holds.is_empty() || self.traffic.random.u8(..3) > 0 {
            let charges = self.traffic.any_hold();
            return self.prepared(charges);
        }
        let mut twins = self.holds.remove(self.traffic.random.usize(..self.holds.len()));
        twins.change(|charges| charges.iter_mut().for_each(Charge::ask_refund));
        twins
    }

    /// Mostly of a recent spend: all of it refunded, or one charge settled as a reservation is.
    fn any_settlement(&mut self) -> Twins {
        let random = &mut self.traffic.random;
        let reach = if random.u8(..5) == 0 { usize::MAX } else { 6 };
        let back = random.usize(..self.unsettled.len().min(reach));
        let mut twins = self.unsettled.remove(self.unsettled.len() - 1 - back);
        if random.bool() {
            twins.change(|charges| charges.iter_mut().for_each(Charge::ask_refund));
        } else {
            let index = random.usize(..twins.memory.len());
            let (action, amount) = self.traffic.any_difference(&twins.memory[index]);
            twins.change(|charges| {
                *charges = vec![charges[index]];
                charges[0].ask(action, amount);
            });
        }
        twins
    }

    /// Operations that arrive together. Where keys go apart, each is on one key, since one on
    /// several takes two rounds, between which the others would come.
    fn any_crowd(&mut self) -> Vec<Twins> {
        let size = if self.traffic.random.u8(..100) == 0 { 200 } else { 8 };
        let mut crowd = Vec::new();
        for _ in 0..self.traffic.random.usize(2..=size) {
            let mut twins = self.any_operation();
            twins.change(|charges| charges.iter_mut().for_each(give_zone_if_anchored));
            let repeats = twins.memory[0].action == Action::Spend && self.traffic.random.bool();
            let copies = if repeats { self.traffic.random.usize(2..6) } else { 1 };
            let keeps_its_place = !twins.memory.iter().any(may_need_billing_day);
            if keeps_its_place && (!self.apart || twins.is_on_one_key()) {
                crowd.extend(vec![twins; copies]);
            }
        }
        crowd
    }

    /// Memory decides them in turn. Redis gets them all at once, so that they share a script call.
    async fn compare(&mut self, mut operations: Vec<Twins>) {
        join_all(operations.iter_mut().map(|twins| decide(&self.other, &mut twins.other))).await;
        let count = operations.len();
        for (index, mut twins) in operations.into_iter().enumerate() {
            let asked = twins.memory.clone();
            decide(&self.memory, &mut twins.memory).await;
            let [memory, other] = [&twins.memory, &twins.other].map(|charges| answers(charges));
            let (seed, now) = (self.seed, self.clock.now());
            assert_eq!(
                memory, other,
                "memory (left) and the other store differ; seed {seed}, {now:?}, operation {index} of {count}: {asked:#?}"
            );
            let several = !twins.is_on_one_key();
            self.seen.note("several keys in a crowd", several && count > 1);
            self.seen.note("several keys apart", several && self.apart);
            self.seen.note_answer(&asked, &twins.memory);
            self.seen.note("behind the clock's furthest", self.traffic.is_behind());
            twins.change(|charges| charges.retain(Charge::holds_tokens));
            let is_told = self.traffic.random.bool();
            twins.change(|charges| charges.iter_mut().for_each(|it| it.receipt.is_told = is_told));
            if twins.memory.iter().any(Charge::is_open_hold) {
                self.holds.push(twins);
            } else if !twins.memory.is_empty() {
                self.unsettled.push(twins);
            }
        }
    }
}

#[actix_web::test]
async fn the_rust_and_the_lua_decide_alike() {
    let server = Redis::start();
    let mut seen = Seen::default();
    for seed in 0..SEEDS {
        Run::on_redis(seed, &server, &mut seen).await.finish().await;
    }
    let (operations, calls) = (seen.0["operation"], server.script_calls() as usize);
    assert!(operations >= 100_000 && seen.0.values().all(|&count| count >= 300), "{seen:#?}");
    assert!(calls < operations / 2, "{operations} operations took {calls} script calls");
}

#[cfg(feature = "postgres")]
#[actix_web::test]
async fn memory_and_postgres_decide_alike() {
    let (server, mut seen) = (rl_test_servers::Postgres::start(), Seen::default());
    for seed in 0..SEEDS / 5 {
        let clock = TestClock::new();
        let options = Store::postgres(server.url()).table(format!("seed{seed}")).clock(&clock);
        Run::new(seed, options.deadline(DEADLINE).await.unwrap(), clock, &mut seen)
            .await
            .finish()
            .await;
    }
    seen.0.remove("several keys apart");
    assert!(seen.0.values().all(|&count| count >= 30), "{seen:#?}");
}

/// The store is stopped and opened again after every few steps, so each kind goes through the file.
/// Holds do not outlast their process, and are left out.
#[actix_web::test]
async fn memory_and_a_file_that_is_reopened_decide_alike() {
    let (directory, mut seen) = (tempfile::tempdir().unwrap(), Seen::default());
    for seed in 0..SEEDS / 5 {
        let (clock, path) = (TestClock::new(), directory.path().join(seed.to_string()));
        let open = async || Store::file(&path).clock(&clock).await.unwrap();
        let mut run = Run::new(seed, open().await, clock.clone(), &mut seen).await;
        for _ in 0..10 {
            for _ in 0..30 {
                run.traffic.pass_time();
                let operation = run.any_operation();
                run.compare(vec![operation]).await;
            }
            drop(std::mem::replace(&mut run.other, run.memory.clone()));
            run.other = open().await;
        }
    }
    for kind in ["refused for now", "refund", "given back", "refused by a ban", "past a soft limit"]
    {
        assert!(seen.0[kind] >= 10, "{seen:#?}");
    }
}

/// The spend has more keys than Lua can pass to one command.
#[actix_web::test]
async fn a_spend_on_thousands_of_keys_is_one_call_and_all_or_nothing() {
    let (server, mut seen) = (Redis::start(), Seen::default());
    let mut run = Run::on_redis(1, &server, &mut seen).await;
    let limiter = Limiter::sliding_window("one", 1, Duration::from_secs(60));
    let spend_on = |keys: std::ops::Range<u32>| {
        let charges = keys.map(|key| Charge::spend(limiter, key.into(), 1, Origin::Direct));
        let charges = Vec::from_iter(charges);
        vec![Twins { memory: charges.clone(), other: charges }]
    };
    run.memory = Store::memory().clock(&run.clock).await;
    for (keys, stored) in [(9_000..9_001, 1), (0..9_001, 1), (0..9_000, 9_001)] {
        let calls = server.script_calls();
        run.compare(spend_on(keys)).await;
        assert_eq!((server.script_calls() - calls, server.command(&["DBSIZE"])), (1, stored));
    }
}

#[actix_web::test]
async fn a_count_that_reaches_redis_after_its_period_is_ignored_as_in_memory() {
    const DAY: crate::Limiter = crate::Limiter::calendar("day", 100, crate::Period::Day);
    let (redis, clock) = (rl_test_servers::Redis::start(), TestClock::new());
    let options = Store::redis(redis.url()).deadline(std::time::Duration::from_secs(20));
    for store in [Store::memory().clock(&clock).await, options.clock(&clock).await.unwrap()] {
        for (period_left, used) in [(0, 0), (1, 7)] {
            let spend = Charge::spend(DAY, "ann".into(), 7, crate::model::Origin::Direct);
            let at = store.now() + period_left - 1;
            let receipt = Receipt { at, is_local: true, ..Receipt::default() };
            decide(&store, &mut [Charge { action: Action::Force, receipt, ..spend }]).await;
            assert_eq!(store.peek(DAY, "ann").await.unwrap().used(), used);
        }
    }
}
