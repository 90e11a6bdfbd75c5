//! Compares the store with the books, once no job runs and nothing can be on its way any more.

use super::{Books, JobId, Promise, ban::Ban, books::BucketId, bucket::Bucket};
use crate::plan::{REPLICAS, SECOND, Time, catalog::Spec};

/// What the store has for one bucket.
pub struct Count {
    pub spec: &'static Spec,
    pub caller: usize,
    pub used: u64,
    pub is_banned: bool,
}

impl Books {
    /// From now on, every correction that was owed counts as made.
    pub fn close_accounts(&mut self) {
        assert!(self.running.is_empty(), "a reckoning waits for every job");
        let (tick, now) = (self.tick(), self.now);
        for bucket in self.buckets.values_mut() {
            (0..bucket.entries.len()).for_each(|entry| bucket.arrive(entry, tick, now));
            bucket.open_resets = 0;
        }
        for ban in self.bans.values_mut() {
            (ban.in_doubt, ban.open_orders) = (false, 0);
        }
        let open = self.stale_until.values_mut().flatten().filter(|until| **until == Time::MAX);
        open.for_each(|until| *until = now + SECOND);
    }

    /// The store has lost every count. No job runs, and nothing is owed.
    pub fn lose_counts(&mut self) {
        let in_store =
            self.buckets.keys().chain(self.bans.keys()).filter(|it| it.replica.is_none());
        if self.backend.is_remote() {
            self.stale_until.extend(in_store.map(|id| (*id, [self.now + SECOND; REPLICAS])));
        }
        self.buckets.retain(|id, _| id.replica.is_some());
        for ban in self.bans.values_mut() {
            *ban = Ban { local_strikes: ban.local_strikes, ..Default::default() };
        }
    }

    /// A replica has stopped, and the replies to its last calls were lost with its connections.
    pub fn lose_replies(&mut self) {
        self.buckets.values_mut().for_each(Bucket::lose_replies);
    }

    /// A memory store has ended, and its published settings and temporary limits with it.
    pub fn lose_settings(&mut self) {
        for settings in &mut self.settings {
            settings.published.clear();
            settings.adjusted.clear();
            settings.temporary.clear();
        }
    }

    /// Whether a peek by the first replica shows the limiter's true state.
    pub fn is_enforced(&self, spec: &Spec) -> bool {
        let terms = self.settings[0].terms(spec, spec.key(0), None, self.now);
        terms.enabled && !(spec.is_ban() && terms.shadow)
    }

    pub fn may_be_reset(&self, spec: &Spec, caller: usize) -> bool {
        let bucket = self.buckets.get(&BucketId::of(spec, caller));
        bucket.is_some_and(|bucket| bucket.entries.iter().any(|entry| entry.may_be_reset))
    }

    pub fn object_to_hang(&mut self, id: JobId) {
        let about = self.touched[id].last().copied();
        self.object(
            Promise::NothingHangs,
            about,
            format!("job {id} has no cause to wait, and does not end"),
        );
    }

    /// What is wrong with a count, if anything.
    pub fn mismatch(&mut self, count: &Count) -> Option<(Promise, String)> {
        let Count { spec, caller, used, is_banned } = *count;
        let (id, stretch, now) = (BucketId::of(spec, caller), self.begin_stretch(), self.now);
        if spec.is_ban() {
            if !is_banned && self.bans.get(&id).is_some_and(|ban| now < ban.surely_until) {
                return Some((Promise::OrdersTakeEffect, "a ban by hand is not in force".into()));
            }
            let state = self.ban_state(JobId::MAX, id, stretch)?;
            return Some((
                Promise::BansFollowStrikes,
                self.ban_mismatch(spec, &state, is_banned, used)?,
            ));
        }
        let bucket = self.bucket(id, spec);
        let (least, most) = (bucket.least(stretch, None), bucket.most(stretch, None, now));
        let served = if least == most { least.to_string() } else { format!("{least} to {most}") };
        (!(least..=most).contains(&used)).then(|| match spec.is_holds() {
            true => (Promise::EveryHoldReturns, format!("{used} held, with nothing in flight")),
            false => (Promise::PaidEqualsServed, format!("{used} paid, {served} served")),
        })
    }

    pub fn check_count(&mut self, count: &Count) {
        if let Some((promise, detail)) = self.mismatch(count) {
            self.object(promise, Some(BucketId::of(count.spec, count.caller)), detail);
        }
    }
}
