//! Ends a round: no fault, no job, nothing owed. Each count must then be what was served.

use std::{
    thread,
    time::{Duration, Instant, SystemTime},
};

use futures_util::future::try_join_all;
use rl_actix::{ClosedPeriod, Store, TestClock};

use super::{
    PATIENCE,
    driver::{Driver, Stop, wait_for},
};
use crate::{
    oracle::{Bill, Closed, Count, Promise},
    plan::{REPLICAS, SECOND, app::MAX_WAIT, catalog::MARKER},
};

/// A hold that the store was not told the end of may last this long.
const LEASE: Duration = Duration::from_secs(10);

impl Driver<'_> {
    pub(super) fn reckon(&mut self) -> Result<(), Stop> {
        self.site.heal();
        self.end_jobs()?;
        self.check_places()?;
        self.reconnect()?;
        for replica in 0..REPLICAS {
            self.insist(replica, "flush", async |store| store.flush().await)?;
        }
        self.world.books().close_accounts();

        let mut counts = self.read_counts()?;
        let began = Instant::now();
        while self.only_leases_remain(&counts) && began.elapsed() < LEASE {
            thread::sleep(Duration::from_millis(20));
            counts = self.read_counts()?;
        }
        counts.iter().for_each(|count| self.world.books().check_count(count));
        for count in counts.iter().filter(|count| count.spec.is_calendar()) {
            let bill = self.read_bill(count)?;
            self.world.books().check_bill(&bill);
        }
        Ok(())
    }

    fn read_bill(&self, &Count { spec, caller, used: open, .. }: &Count) -> Result<Bill, Stop> {
        let (reader, key) = (self.reader.as_ref().unwrap_or(&self.replicas[0]), spec.key(caller));
        let read = async move |store: Store| match spec.has_periods() {
            true => store.closed_periods(spec.plain_limiter(), key).await.ok(),
            false => Some(Vec::new()),
        };
        let periods = wait_for(PATIENCE, || reader.ask(read)?)
            .ok_or_else(|| self.object(Promise::NothingHangs, "the periods cannot be read"))?;
        let start = TestClock::new().now();
        let time = |it: SystemTime| it.duration_since(start).unwrap_or_default().as_millis() as u64;
        let closed = |it: &ClosedPeriod| Closed {
            start: time(it.start()),
            end: time(it.end()),
            used: it.used(),
        };
        let sum_of_changes = self.world.changes.sum(spec.name, key.into());
        Ok(Bill {
            spec,
            caller,
            open,
            closed: periods.iter().map(closed).collect(),
            sum_of_changes,
        })
    }

    /// A hold whose reply was lost returns by itself, and a flush does not wait for that.
    fn only_leases_remain(&self, counts: &[Count]) -> bool {
        let mut books = self.world.books();
        let broken = Vec::from_iter(counts.iter().filter_map(|count| books.mismatch(count)));
        self.site.backend.is_remote()
            && !broken.is_empty()
            && broken.iter().all(|(promise, _)| *promise == Promise::EveryHoldReturns)
    }

    /// Lets every job go on, and moves the clock past the longest wait of those that are waiting.
    fn end_jobs(&self) -> Result<(), Stop> {
        self.rest()?;
        let began = Instant::now();
        loop {
            let Some(id) = self.world.books().running().map(|(id, _)| id).next() else {
                return Ok(());
            };
            if began.elapsed() > PATIENCE {
                self.world.books().object_to_hang(id);
                return Err(Stop);
            }
            let releases = *self.world.releases.borrow();
            if self.world.books().running().any(|(_, job)| job.stays_until > releases) {
                self.world.releases.send_modify(|count| *count += 1);
            } else {
                let now = self.world.books().now();
                self.move_clock(now + MAX_WAIT + SECOND);
                thread::sleep(began.elapsed() / 4);
            }
            self.rest()?;
        }
    }

    /// Waits until each replica reaches the store again.
    pub(super) fn reconnect(&self) -> Result<(), Stop> {
        let keys = [("caller", 0), ("caller", 1), ("caller", 2), ("team", 0)];
        (0..REPLICAS).try_for_each(|replica| {
            self.insist(replica, "reach the store", async move |store| {
                try_join_all(keys.map(|key| store.peek(MARKER.limiter(), key))).await.map(drop)
            })
        })
    }

    /// In one process the counts are read through its settings, which can hide a limiter's.
    fn read_counts(&self) -> Result<Vec<Count>, Stop> {
        let (app, books) = (&self.world.app, self.world.books());
        let mut buckets = Vec::new();
        for spec in app.every_limiter().into_iter().chain(app.outer.by_published_rule) {
            let callers = (0..app.callers).filter(|&it| it == 0 || spec.key(it) != spec.key(0));
            let is_shown = self.reader.is_some() || books.is_enforced(spec);
            for caller in callers.filter(|_| is_shown) {
                // A token bucket that was reset may not record its refill, so its reader gives that.
                let refill = app.plan(caller, spec).and_then(|plan| plan.refill);
                let limiter = match refill.filter(|_| books.may_be_reset(spec, caller)) {
                    Some(refill) => spec.plain_limiter().with_refill(refill),
                    None => spec.plain_limiter(),
                };
                buckets.push((spec, caller, limiter));
            }
        }
        drop(books);
        let reader = self.reader.as_ref().unwrap_or(&self.replicas[0]);
        let counts = wait_for(PATIENCE, || {
            let buckets = buckets.clone();
            reader.ask(async move |store| {
                let store = &store;
                let reads = buckets.into_iter().map(async |(spec, caller, limiter)| {
                    let read = store.peek(limiter, spec.key(caller)).await;
                    read.map(|it| Count { spec, caller, used: it.used(), is_banned: !it.allowed() })
                });
                try_join_all(reads).await.ok()
            })?
        });
        counts.ok_or_else(|| self.object(Promise::NothingHangs, "the counts cannot be read"))
    }
}
