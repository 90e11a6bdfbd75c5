//! The one path from a spend's lines to a verdict, whoever asks and whatever the backend.

use super::{Action, Backend, Home, Line, Status, Store, StoreError};
use crate::Key;

impl Store {
    /// Starts to fetch the caller's buckets. The sooner it is called, the less time
    /// [`decide_now`](Self::decide_now) spends waiting for main memory.
    #[inline(always)]
    pub(crate) fn home_of(&self, key: &Key) -> Home {
        match &self.0.backend {
            Backend::Memory(memory) => memory.home_of(key),
            #[cfg(feature = "redis")]
            Backend::Redis(_) => Home::default(),
        }
    }

    /// Decides the lines at once if that takes no I/O, and all are for `key`. If not, it leaves them
    /// all pending. `home` must be this store's [`home_of`](Self::home_of) `key`.
    #[inline(always)]
    pub(crate) fn decide_now(&self, home: Home, key: &Key, lines: &mut [Line], now: u64) {
        match &self.0.backend {
            Backend::Memory(memory) => {
                if lines.iter().all(|line| line.key == *key) {
                    memory.decide_at(home, key, lines, now);
                }
            }
            #[cfg(feature = "redis")]
            Backend::Redis(redis) => redis.refuse_known_flood(lines, now),
        }
    }

    /// Decides the lines, and while they allow it, waits for tokens that are missing.
    ///
    /// `failure` is the request's first store failure. Once it is set, no more calls are made.
    pub(crate) async fn spend(
        &self,
        lines: &mut [Line],
        arrival: u64,
        failure: &mut Option<StoreError>,
    ) {
        let clock = &self.0.clock;
        let mut seat = None;
        loop {
            self.decide(lines, failure).await;
            let Some((key, ready_at)) = self.worth_waiting(lines, arrival) else { return };
            seat = seat.or_else(|| self.0.waiting.seat(key));
            if seat.is_none() {
                return;
            }
            clock.sleep_until(ready_at).await;
            for line in
                lines.iter_mut().filter(|line| !line.is_flood() && line.status != Status::Skipped)
            {
                line.receipt.cost = 0;
                line.ask(Action::Spend, line.amount);
            }
        }
    }

    /// The refused key and when its tokens will be there, if every refusing line can wait so long.
    #[inline]
    pub(crate) fn worth_waiting(&self, lines: &[Line], arrival: u64) -> Option<(Key, u64)> {
        let refusing = || lines.iter().filter(|line| line.refuses());
        let patience =
            refusing().map(|line| line.max_wait).min().filter(|&patience| patience > 0)?;
        let ready_at = self.0.clock.now() + Line::longest_wait(lines)?;
        let in_time = ready_at <= arrival.saturating_add(patience);
        (in_time && !lines.iter().any(Line::is_unavailable))
            .then_some((refusing().next()?.key, ready_at))
    }

    /// Decides every pending line, one key at a time. When a key refuses, the keys before it are
    /// refunded and those after it are only read, so the spend is all or nothing.
    pub(crate) async fn decide(&self, lines: &mut [Line], failure: &mut Option<StoreError>) {
        let started = self.0.clock.now();
        let mut deadline = None;
        let mut refused = false;
        while let Some(key) = next_key(lines) {
            self.decide_key(&key, lines, started, &mut deadline, failure).await;
            if lines[0].is_refusing_flood() {
                mark_unreached(lines);
            } else if !refused && lines.iter().any(|line| line.refuses() || line.is_unavailable()) {
                refused = true;
                for line in lines.iter_mut().filter(|line| !line.is_flood()) {
                    match line.status {
                        Status::Pending => line.action = Action::Peek,
                        _ => line.ask_refund(),
                    }
                }
            }
        }
    }

    #[cfg_attr(not(feature = "redis"), expect(unused_variables))]
    async fn decide_key(
        &self,
        key: &Key,
        lines: &mut [Line],
        now: u64,
        deadline: &mut Option<tokio::time::Instant>,
        failure: &mut Option<StoreError>,
    ) {
        match &self.0.backend {
            Backend::Memory(memory) => memory.decide(key, lines, now),
            #[cfg(feature = "redis")]
            Backend::Redis(redis) => redis.decide(key, lines, now, deadline, failure).await,
        }
    }
}

/// Flood goes first. A global bucket goes last, so that a caller over its own limit never holds
/// tokens that everyone shares.
fn next_key(lines: &[Line]) -> Option<Key> {
    let pending = lines.iter().filter(|line| line.status == Status::Pending);
    pending.min_by_key(|line| line.limiter.global && !line.is_flood()).map(|line| line.key)
}

/// Ends a spend that flood refused.
pub(super) fn mark_unreached(lines: &mut [Line]) {
    for line in lines.iter_mut().filter(|line| line.status == Status::Pending) {
        line.status = Status::Unreached;
    }
}
