//! Judges a spend that was refused, or that the store failed.

use super::{
    Books, JobId, Promise, Stretch,
    spends::{Charge, Progress, Report},
};
use crate::plan::{DAY, SECOND, Time};

/// A 429, or its like from a direct call.
#[derive(Debug)]
pub struct Refusal {
    /// The limiters that it names. Hidden ones are left out.
    pub named: Vec<&'static str>,
    /// It is a `Decision` or a missing permit, which names one limiter at most.
    pub names_only_one: bool,
    /// `None` if it does not say. The inner `None` says that no wait would help.
    pub retry_after: Option<Option<Time>>,
    pub is_ban: bool,
}

impl Books {
    pub fn refuse(&mut self, id: JobId, refusal: &Refusal) {
        self.note_of(id, format!("{refusal:?}"));
        self.refused += 1;
        let stage = self.running[&id].stages.last().expect("a spend");
        let (charges, spend, began) = (stage.charges.clone(), stage.spend.clone(), stage.began);
        let stretch = self.until_now(began);
        let ban = self.strike_for_refusal(id, refusal, stretch);
        let all = Vec::from_iter(charges.iter().chain(&ban).cloned());
        if self.check_cause(id, refusal, &all, stretch, spend.cost) {
            self.check_retry_after(id, refusal, &all, stretch);
        }
        if let Some(Some(wait)) = refusal.retry_after {
            self.retry = Some((self.running[&id].job.clone(), self.now + wait));
        }

        let by_flood =
            charges.iter().any(|it| it.is_flood && refusal.named.contains(&it.spec.name));
        let may_have_charged =
            self.is_split(&charges) || self.may_have_failed(&charges, spend.cost);
        for charge in &charges {
            let Some(entry) = charge.entry else { continue };
            if charge.is_flood && !by_flood {
                self.keep_flood(id, charge, began, may_have_charged);
                continue;
            }
            self.forget_local(charge);
            match may_have_charged {
                true => self.undo(charge.bucket, charge.spec, entry),
                false => self.void(charge.bucket, entry),
            }
        }
        self.job(id).stages.last_mut().expect("a spend").progress = Progress::Undone;
        self.undo_passed(id);
    }

    fn keep_flood(&mut self, id: JobId, flood: &Charge, began: Stretch, is_in_doubt: bool) {
        let (tick, now) = (self.tick(), self.now);
        let entry = self.entry(flood.bucket, flood.entry.expect("no ban"));
        if is_in_doubt || flood.terms.hidden || flood.report.is_some() {
            entry.least = 0;
        } else {
            (entry.latest, entry.landed) = (Some(now), Some(tick));
            self.keep(id, flood, began);
        }
    }

    /// A failed spend is refused too, if a replica's own count is full or the cost is above a limit.
    fn may_have_failed(&self, charges: &[Charge], cost: u64) -> bool {
        let can_refuse = |it: &Charge| it.terms.fails_locally() || cost > it.terms.limit;
        self.store_may_fail && charges.iter().any(|it| can_refuse(it) || it.report.is_some())
    }

    /// The store failed the job's latest spend, which is answered with a 503 or an error.
    pub fn fail(&mut self, id: JobId) {
        self.note_of(id, "fails");
        self.note_failure(id);
        let charges = &self.running[&id].stages.last().expect("a spend").charges;
        if !charges.iter().any(|charge| charge.terms.fails_closed()) {
            let detail = format!("job {id} failed, though its limiters can do without the store");
            self.object(Promise::AnswersFitTheApp, None, detail);
        }
        self.undo_asking(id);
        self.undo_passed(id);
    }

    /// Whether this limiter can have been short of `cost` tokens at some moment in the stretch.
    pub(super) fn may_refuse(
        &self,
        id: JobId,
        charge: &Charge,
        stretch: Stretch,
        cost: u64,
    ) -> bool {
        if self.may_be_stale(id, charge, stretch) || !self.has_same_terms(id, charge) {
            return true;
        }
        if charge.spec.is_ban() {
            return self.may_be_banned(id, charge, stretch);
        }
        let in_store = self.buckets[&charge.bucket].most(stretch, charge.own(0), self.now);
        let in_replica = charge.local.filter(|_| self.store_may_fail).map(|(bucket, entry)| {
            let own = Charge { entry: Some(entry), ..charge.clone() }.own(0);
            self.buckets[&bucket].most(stretch, own, self.now)
        });
        !charge.terms.soft && in_store.max(in_replica.unwrap_or(0)) + cost > charge.terms.limit
    }

    /// A process repeats a refusal by flood or a ban for under a second, without asking the store.
    pub(super) fn may_be_stale(&self, id: JobId, charge: &Charge, stretch: Stretch) -> bool {
        let replica = self.running[&id].job.replica;
        (charge.is_flood || charge.spec.is_ban())
            && self.stale_until.get(&charge.bucket).is_some_and(|it| stretch.from < it[replica])
    }

    /// The tokens that a repeated refusal by flood may not know of. Only a replica with a higher
    /// limit can have taken any since the store refused.
    fn unseen_by_repeat(&self, charge: &Charge, stretch: Stretch) -> u64 {
        if !(charge.is_flood && self.backend.is_remote()) {
            return 0;
        }
        let since = stretch.from.saturating_sub(SECOND);
        self.buckets[&charge.bucket].admitted_above(charge.terms.limit, since)
    }

    /// Says if the refusal had a cause.
    fn check_cause(
        &mut self,
        id: JobId,
        refusal: &Refusal,
        charges: &[Charge],
        stretch: Stretch,
        cost: u64,
    ) -> bool {
        let may_refuse =
            |it: &Charge| !it.terms.shadow && self.may_hold_back(id, it, stretch, cost);
        let is_named = |it: &Charge| {
            refusal.named.contains(&it.spec.name) || (refusal.is_ban && it.spec.is_ban())
        };
        let wrongly_named = charges.iter().find(|it| is_named(it) && !may_refuse(it));
        if wrongly_named.is_none() && charges.iter().any(may_refuse) {
            return true;
        }
        let blamed = wrongly_named.or(charges.first());
        let promise = match blamed.is_some_and(|it| it.spec.is_ban()) {
            true => Promise::BansFollowStrikes,
            false => Promise::NobodyWithRoomIsRefused,
        };
        let detail = format!("job {id} was refused with no cause");
        self.object(promise, blamed.map(|it| it.bucket), detail);
        false
    }

    fn check_retry_after(
        &mut self,
        id: JobId,
        refusal: &Refusal,
        charges: &[Charge],
        stretch: Stretch,
    ) {
        let cost = self.running[&id].stages.last().expect("a spend").spend.cost;
        let is_unsure = |it: &Charge| {
            !self.has_same_terms(id, it)
                || self.may_be_stale(id, it, stretch)
                || it.report == Some(Report::StoreFailed)
                || (self.store_may_fail && it.terms.fails_locally())
        };
        let Some(wait) = refusal.retry_after.filter(|_| !charges.iter().any(is_unsure)) else {
            return;
        };
        let enforced = || charges.iter().filter(|it| !it.terms.shadow && !it.terms.soft);
        let is_short_at = |it: &Charge, time| self.may_refuse(id, it, stretch.at(time), cost);
        let Some(wait) = wait else {
            // Only a lifetime and a cost above the limit are still short after any wait.
            let is_hopeless = |it: &Charge| match it.spec.is_holds() || it.spec.is_ban() {
                true => it.spec.is_holds() && cost > it.terms.limit,
                false => is_short_at(it, self.now + 400 * DAY),
            };
            if !enforced().any(is_hopeless) {
                let detail = format!("job {id} was told that no wait would help");
                self.object(
                    Promise::RetryAfterIsTrue,
                    enforced().next().map(|it| it.bucket),
                    detail,
                );
            }
            return;
        };
        // Behind other waiters, it is the time until the queue moves.
        if charges.iter().any(|charge| self.other_waiters(id, charge, stretch).next().is_some()) {
            return;
        }

        let then = self.now + wait;
        let is_still_short = |it: &&Charge| match it.spec.is_ban() {
            true => self.is_surely_banned(id, it.bucket, stretch, then),
            false => {
                let count = self.buckets[&it.bucket].least(stretch.at(then), it.own(0));
                let count = count.saturating_sub(self.unseen_by_repeat(it, stretch));
                !it.spec.is_holds() && count + cost > it.terms.limit
            }
        };
        let named = enforced().filter(|it| refusal.named.contains(&it.spec.name));
        let too_soon = named.clone().find(is_still_short);
        let just_before = (stretch.from + wait).saturating_sub(SECOND);
        let is_too_late = wait > SECOND && !enforced().any(|it| is_short_at(it, just_before));
        if let Some(short) = too_soon {
            let detail = format!("job {id} was told {wait} ms, and would be refused again then");
            self.object(Promise::RetryAfterIsTrue, Some(short.bucket), detail);
        } else if is_too_late {
            let detail = format!("job {id} was told {wait} ms, and would pass a second earlier");
            self.object(Promise::RetryAfterIsTrue, named.map(|it| it.bucket).next(), detail);
        }
    }
}
