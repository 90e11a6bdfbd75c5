//! Waiting for tokens. Waiters on one bucket are served in the order that they came, and only those
//! at the front ask the store. A waiter keeps its place only at the bucket that last refused it.

use std::pin::pin;

use futures_util::future::{Either, select};

use super::{
    Pipeline, Spend,
    waiters::{Ahead, Place},
};
use crate::model::{Action, Charge, Origin, SECOND, Status};

/// A hold may end on another replica or at its longest time, and neither wakes a waiter. So one
/// that waits for a hold asks again this often.
const HOLD_POLL: u64 = 100_000;
/// Nor does a reset or a refund on another replica wake one. So the front reads its bucket this often.
const READ_EVERY: u64 = SECOND;
/// Where many buckets have waiters, they read less often: one of them in about this time.
const READ_GAP: u64 = 1_000;
/// Two readings of one wait differ by the time that their replies took. A wait counts as shorter
/// only if it is so by more than this.
const READING_ERROR: u64 = 50_000;

/// What a refused spend would wait for.
pub(super) struct Wait {
    /// The charge that refuses for longest.
    charge: Charge,
    next_try: u64,
    deadline: u64,
}

impl Wait {
    fn is_for_hold(&self) -> bool {
        self.charge.limiter.is_concurrent()
    }
}

impl Pipeline {
    /// Decides a spend that is willing to wait.
    pub(super) async fn decide_in_turn(&self, spend: &mut Spend<'_>) {
        let waiters = &self.0.waiters;
        let (mut place, mut has_turn, mut was_at_front) = (None::<Place<'_>>, false, false);
        // The spend may come with a refusal that is as old as itself.
        let (mut number, mut asked_at) = (waiters.take_number(), spend.arrival);
        loop {
            let turn = place.as_ref().filter(|_| has_turn);
            let is_behind = waiters.is_ahead_of(spend.charges, turn);
            let is_held_back = is_behind && self.refuse_for_queue(spend, turn).await;
            if !is_held_back {
                self.decide_now(spend).await;
            }
            // A test has moved its clock meanwhile, so the wait would be counted from the wrong time.
            if let Some(now) = self.0.clock.test_time().filter(|&now| now != asked_at)
                && worth_waiting_at(spend, || asked_at).is_some()
            {
                asked_at = now;
                self.report_refunds(spend);
                ask_again(spend.charges);
                continue;
            }
            let Some(wait) = self.worth_waiting(spend) else { return };
            if place.as_ref().is_none_or(|place| place.bucket != wait.charge.bucket()) {
                drop(place.take());
                // The bound for one caller is against a client's requests, not the program's jobs.
                let is_request = wait.charge.origin != Origin::Direct;
                let caller = is_request.then(|| spend.caller.unwrap_or(wait.charge.key));
                place = waiters.join(&wait.charge, caller, number, wait.deadline);
                // A hold that has ended since it asked, or a waiter that has left, woke nobody.
                was_at_front = !wait.is_for_hold()
                    && !is_held_back
                    && place.as_ref().is_some_and(Place::is_at_front);
            }
            let Some(place) = &place else { return };
            self.report_refunds(spend);
            spend.on_wait.inspect(|on_wait| on_wait());
            has_turn = self.wait_for_turn(place, &wait, &mut was_at_front).await;
            (number, asked_at) = (waiters.take_number(), self.now());
            ask_again(spend.charges);
        }
    }

    /// A try that is not the last has no verdict to report. But it may have taken tokens and asked
    /// for them back, and observers must hear of any that a reset had cleared in between.
    fn report_refunds(&self, spend: &Spend<'_>) {
        for &refund in spend.charges.iter().filter(|it| it.action == Action::Refund) {
            self.control().report(spend.settings, &mut [refund], spend.rule_set);
        }
    }

    async fn decide_now(&self, spend: &mut Spend<'_>) {
        if spend.charges.iter().any(Charge::is_pending) {
            self.0.backend.try_decide(spend.charges);
        }
        self.decide(spend.charges, &mut spend.failure).await;
    }

    /// Spends flood and reads the other buckets, for a spend that has to go behind a queue. False if
    /// nothing stands in its way after all. It is then pending again.
    async fn refuse_for_queue(&self, spend: &mut Spend<'_>, turn: Option<&Place<'_>>) -> bool {
        let swap = |charges: &mut [Charge], from, to| {
            let others = charges.iter_mut().filter(|it| it.action == from && !it.is_flood());
            others.for_each(|charge| charge.action = to);
        };
        swap(spend.charges, Action::Spend, Action::Check);
        self.decide_now(spend).await;
        swap(spend.charges, Action::Check, Action::Spend);
        let is_decided = |charge: &&mut Charge| charge.status == Status::Decided;
        for charge in spend.charges.iter_mut().filter(is_decided) {
            let ahead = self.0.waiters.ahead_of(charge, turn);
            // A waiter for a hold may go at any moment, whenever its next try is.
            if let Some(ahead) = ahead.filter(|_| !charge.limiter.is_concurrent()) {
                let wait = self.confirm_next_try(&ahead, charge).await.saturating_sub(self.now());
                charge.reading.wait = charge.reading.wait.max(wait);
            }
        }
        // A queue that may be about to move holds a spend back, unless that is refused anyway.
        if !spend.charges.iter().any(Charge::refuses) || self.worth_waiting(spend).is_some() {
            for charge in spend.charges.iter_mut().filter(is_decided) {
                if self.0.waiters.ahead_of(charge, turn).is_some() {
                    let least = if charge.limiter.is_concurrent() { HOLD_POLL } else { 1 };
                    charge.reading.wait = charge.reading.wait.max(least);
                }
            }
        }
        let is_refused = spend.charges.iter().any(Charge::ends_the_spend);
        if !is_refused {
            ask_again(spend.charges);
        }
        is_refused
    }

    /// When the waiter ahead of a newcomer can go. Tokens may have come back on another replica since
    /// that waiter asked, and nobody may be told to wait for tokens that are there.
    async fn confirm_next_try(&self, ahead: &Ahead, newcomer: &Charge) -> u64 {
        let (theirs, own_due) = (&ahead.charge, self.now().saturating_add(newcomer.reading.wait));
        if newcomer.local || !is_sooner(own_due, ahead.next_try) {
            return ahead.next_try;
        }
        let due = match (theirs.limiter, theirs.need) == (newcomer.limiter, newcomer.need) {
            true => Some(own_due),
            false => self.read_due(theirs).await,
        };
        let sooner = due.filter(|&due| is_sooner(due, ahead.next_try));
        sooner.inspect(|&due| self.0.waiters.hasten(ahead, due)).unwrap_or(ahead.next_try)
    }

    /// When the store will have a waiter's tokens. `None` if it fails, which ends nobody's wait.
    async fn read_due(&self, waiting: &Charge) -> Option<u64> {
        let peek = Charge::spend(waiting.limiter, waiting.key, waiting.need, Origin::Direct);
        let mut peek = [Charge { action: Action::Peek, ..peek }];
        self.decide(&mut peek, &mut None).await;
        let [Charge { status, local, reading, .. }] = peek;
        (status == Status::Decided && !local).then(|| self.now().saturating_add(reading.wait))
    }

    /// Waits until the place is at the front and its tokens are due, or there is no time left for
    /// that. Says if it may then take tokens, which at its deadline it may if nobody ahead is known
    /// to be short of them.
    async fn wait_for_turn(&self, place: &Place<'_>, wait: &Wait, was_at_front: &mut bool) -> bool {
        loop {
            // One that has just reached the front asks at once, since tokens may have come back.
            if place.is_at_front() && std::mem::replace(was_at_front, true) {
                place.announce(wait.next_try);
                self.wait_at_front(place, wait).await;
            }
            // A waiter with an earlier number may have joined meanwhile.
            let Some(next_try) = place.held_until() else {
                *was_at_front = true;
                return true;
            };
            *was_at_front = false;
            let now = self.now();
            if now >= wait.deadline || (next_try > wait.deadline && !wait.is_for_hold()) {
                return next_try <= now;
            }
            self.sleep_unless_woken(place, wait.deadline).await;
        }
    }

    /// Ends when the tokens are due, or may have come back early.
    async fn wait_at_front(&self, place: &Place<'_>, wait: &Wait) {
        loop {
            let next_read = self.now() + READ_EVERY.max(self.0.waiters.count() as u64 * READ_GAP);
            let is_woken = self.sleep_unless_woken(place, next_read.min(wait.next_try)).await;
            if is_woken || self.now() >= wait.next_try || next_read >= wait.next_try {
                return;
            }
            if self.read_due(&wait.charge).await.is_some_and(|due| is_sooner(due, wait.next_try)) {
                return;
            }
        }
    }

    /// Says if it was woken before that time.
    async fn sleep_unless_woken(&self, place: &Place<'_>, time: u64) -> bool {
        let (woken, due) = (pin!(place.wake.notified()), pin!(self.0.clock.sleep_until(time)));
        time > self.now() && matches!(select(woken, due).await, Either::Left(_))
    }

    /// `None` unless the spend is refused, and every refusing charge can wait for its tokens.
    pub(super) fn worth_waiting(&self, spend: &Spend<'_>) -> Option<Wait> {
        worth_waiting_at(spend, || self.now())
    }
}

/// It reads the time only for a spend that may wait.
fn worth_waiting_at(spend: &Spend<'_>, now: impl FnOnce() -> u64) -> Option<Wait> {
    let refusing = || spend.charges.iter().filter(|charge| charge.refuses());
    let can_wait = refusing().all(Charge::may_wait)
        && Charge::longest_wait(spend.charges).is_some()
        && !spend.charges.iter().any(Charge::is_unavailable);
    can_wait.then_some(())?;
    let deadline = spend.arrival.saturating_add(refusing().map(|it| it.max_wait).min()?);
    // The wait that a concurrency limiter states is only a hint.
    let longest = refusing().max_by_key(|it| (!it.limiter.is_concurrent(), it.reading.wait))?;
    let now = now();
    let next_try = match longest.limiter.is_concurrent() {
        true => (now + HOLD_POLL).min(deadline),
        false => now + longest.reading.wait,
    };
    let wait = Wait { charge: *longest, next_try, deadline };
    (now < next_try && next_try <= deadline).then_some(wait)
}

fn is_sooner(due: u64, expected: u64) -> bool {
    due.saturating_add(READING_ERROR) < expected
}

/// Flood has been spent, and is spent only once.
fn ask_again(charges: &mut [Charge]) {
    for charge in charges.iter_mut().filter(|charge| !charge.is_flood()) {
        if !matches!(charge.status, Status::Skipped | Status::Unreached) {
            (charge.receipt.cost, charge.local) = (0, false);
            charge.ask(Action::Spend, charge.amount);
        }
    }
}
