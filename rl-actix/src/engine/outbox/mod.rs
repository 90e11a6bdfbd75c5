//! The one owner of every correction that a store on a server has yet to hear of.
//!
//! A *correction* is what this process owes the store after a decision: a refund, a settlement, the
//! release of a hold, or the undoing of a spend whose answer nobody received. The outbox keeps them in
//! its [`book`], and its [`sender`] tries each until the store has it or it no longer matters. The
//! sender runs on the store's own thread, so no request, task or runtime can take it down.
#![cfg_attr(not(any(feature = "redis", feature = "postgres")), allow(dead_code))]

mod book;
mod sender;

use std::{
    collections::HashMap,
    ops::RangeInclusive,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::Notify, time::sleep};

use self::book::{Book, MOST_OWED, Owed};
use super::Leases;
use crate::{
    Key, StoreError, StoreErrorKind as Kind,
    backend::{Backend, CallInDoubt, Clock, HandOver, Ticket, Tickets},
    model::{Action, Algorithm, Charge, Status},
};

/// How long a flush, or the end of the program, waits for what is owed.
const DELIVERED_WITHIN: Duration = Duration::from_secs(5);
/// How long a worker has to send a correction itself, before the store's own thread does.
const HEAD_START: Duration = Duration::from_millis(20);
/// How often those who wait for a delivery look.
const POLL: Duration = Duration::from_millis(1);

const IN_DOUBT: &str = "a call that the store may or may not have carried out was given up";

pub(super) struct Outbox {
    book: Mutex<Book>,
    /// Corrections that the store made after their caller had gone, which observers have yet to hear of.
    untold: Mutex<Vec<(Charge, Ticket)>>,
    /// Wakes the sender.
    has_news: Notify,
    tickets: Arc<Tickets>,
    /// For each key on which an order's fate was unknown: the marks between which its ticket was issued.
    unsure_orders: Mutex<HashMap<Key, RangeInclusive<u64>>>,
    /// How many charges have been given up since a flush last said so.
    given_up: AtomicU64,
    /// The runtime that opened the store has ended.
    is_stopping: AtomicBool,
    pub(super) backend: Arc<dyn Backend>,
    pub(super) leases: Arc<Leases>,
    clock: Clock,
    deadline: Duration,
    on_delivery: OnceLock<OnDelivery>,
}

/// Is given the corrections that the store has taken.
type OnDelivery = Box<dyn Fn(&mut [Charge]) + Send + Sync>;

impl Outbox {
    /// `open` makes the backend, which reaches the outbox through the tickets that it is given.
    pub(super) fn new(
        clock: Clock,
        deadline: Duration,
        open: impl FnOnce(Arc<Tickets>) -> Arc<dyn Backend>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|outbox: &Weak<Self>| {
            let tickets = Arc::new(Tickets::new(outbox.clone()));
            let (backend, leases) = (open(tickets.clone()), Arc::new(Leases::new()));
            let (book, untold, has_news, unsure_orders, given_up, is_stopping, on_delivery) =
                Default::default();
            Self {
                book,
                untold,
                has_news,
                tickets,
                unsure_orders,
                given_up,
                is_stopping,
                backend,
                leases,
                clock,
                deadline,
                on_delivery,
            }
        })
    }

    /// Takes over a correction, and leaves it to the store's own thread.
    pub(super) fn post(&self, correction: Charge) {
        self.add(correction, &self.tickets.issue(), Duration::ZERO);
    }

    /// Takes over a correction, and has this worker try first.
    pub(super) fn post_from_worker(self: Arc<Self>, correction: Charge) {
        let ticket = self.tickets.issue();
        self.owe(correction, &ticket);
    }

    fn add(&self, correction: Charge, ticket: &Ticket, delay: Duration) {
        let correction = self.adopt(correction);
        let has_room = self.book.lock().add(correction, ticket, delay);
        self.after_adding(&correction, has_room);
    }

    /// Takes a correction again that a backend could not deliver.
    fn take_back(&self, correction: Charge, ticket: &Ticket) {
        let correction = self.adopt(correction);
        let has_room = self.book.lock().put_back(correction, ticket);
        self.after_adding(&correction, has_room);
    }

    fn after_adding(&self, correction: &Charge, has_room: bool) {
        match has_room {
            true => self.has_news.notify_one(),
            false => self.give_up(correction, &no_room()),
        }
    }

    /// The correction as the outbox keeps it.
    fn adopt(&self, mut correction: Charge) -> Charge {
        if correction.limiter.is_concurrent() {
            // This process's own table has the holds, so any note on the bucket brings it up to date.
            correction.action = Action::Renew;
        }
        if !correction.is_from_outbox() {
            let now = self.clock.now();
            correction.owed_until = match correction.action {
                Action::Renew => now.saturating_add(Leases::term(&self.clock)),
                Action::Refund => correction.returns_by(correction.receipt.cost, now),
                // A token bucket refills its older debt first, and only the store knows how much that is.
                Action::Force if correction.limiter.algorithm == Algorithm::TokenBucket => u64::MAX,
                _ => correction.returns_by(correction.amount, now),
            };
        }
        Charge { status: Status::Pending, ..correction }
    }

    /// Waits until the store has all that was owed on `key`. An order such as a reset or a refund has
    /// to come after that, or a correction from before it would spoil it.
    pub(super) async fn settle_key(&self, key: &Key) -> Result<(), StoreError> {
        let unsure = self.unsure_orders.lock().get(key).cloned();
        if unsure.is_none() && !self.book.lock().has(key) {
            return Ok(());
        }
        let mark = self.tickets.mark();
        let is_settled = || {
            unsure.as_ref().is_none_or(|marks| self.tickets.are_back(marks))
                && !self.book.lock().owes_since(key, mark)
        };
        wait_until(is_settled, self.deadline).await
    }

    /// Watches an order on `key` that is about to be sent.
    pub(super) fn start_order(&self, key: Key) -> OpenOrder<'_> {
        OpenOrder { outbox: self, key, first_mark: self.tickets.mark() + 1, is_unsure: true }
    }

    /// Waits until the store has all that is owed now, or comes of the calls now under way.
    pub(super) async fn flush(&self) -> Result<(), StoreError> {
        self.wait_for_all().await?;
        match self.given_up.swap(0, Relaxed) {
            0 => Ok(()),
            count => {
                let cause = format!(
                    "{count} corrections were given up since the last flush; the log names each"
                );
                Err(StoreError::new(Kind::Other, cause))
            }
        }
    }

    async fn wait_for_all(&self) -> Result<(), StoreError> {
        let marks = 0..=self.tickets.mark();
        wait_until(|| self.tickets.are_back(&marks), DELIVERED_WITHIN).await
    }

    /// A flush for the end of the program, which gives up what it cannot deliver.
    pub(super) fn flush_or_give_up(&self) {
        let (marks, started) = (0..=self.tickets.mark(), Instant::now());
        while !self.tickets.are_back(&marks) {
            if started.elapsed() >= DELIVERED_WITHIN {
                self.give_up_all();
                break;
            }
            thread::sleep(POLL);
        }
        self.is_stopping.store(true, Relaxed);
    }

    fn give_up_all(&self) {
        let why = format!("the store could not be told within {DELIVERED_WITHIN:?} of the stop");
        let (waiting, being_sent) = self.book.lock().take_all();
        for Owed { in_doubt, corrections, .. } in waiting {
            in_doubt.iter().for_each(|call| self.give_up_in_doubt(call, &why));
            corrections.iter().for_each(|correction| self.give_up(correction, &why));
        }
        being_sent.iter().for_each(|charge| self.log(charge, IN_DOUBT, &why));
    }

    /// Logs what an operator needs to put the count right by hand.
    fn give_up(&self, correction: &Charge, why: &str) {
        self.log(correction, "a correction was given up", why);
    }

    fn give_up_in_doubt(&self, call: &CallInDoubt, why: &str) {
        call.asked.iter().for_each(|charge| self.log(charge, IN_DOUBT, why));
    }

    fn log(&self, charge: &Charge, what: &str, why: &str) {
        let change = match charge.action {
            Action::Spend => "spend",
            Action::Force | Action::TakeBack => "charge",
            Action::Refund | Action::GiveBack => "refund",
            // A lease ends by itself, and nothing else moves tokens.
            _ => return,
        };
        self.given_up.fetch_add(1, Relaxed);
        let Charge { limiter, key, amount, .. } = charge;
        tracing::error!(target: "rl_actix", limiter = limiter.name, %key, change, amount, "{what}, because {why}");
    }
}

/// An order that is cancelled or left in doubt may yet be carried out, and may then have to be undone.
/// The next order on its key has to wait for that.
pub(super) struct OpenOrder<'a> {
    outbox: &'a Outbox,
    key: Key,
    first_mark: u64,
    is_unsure: bool,
}

impl OpenOrder<'_> {
    pub(super) fn end(mut self, is_in_doubt: bool) {
        self.is_unsure = is_in_doubt;
    }
}

impl Drop for OpenOrder<'_> {
    fn drop(&mut self) {
        if self.is_unsure {
            let Outbox { tickets, unsure_orders, .. } = self.outbox;
            let (mark, mut orders) = (tickets.mark(), unsure_orders.lock());
            if orders.len() == orders.capacity() {
                orders.retain(|_, marks| !tickets.are_back(marks));
            }
            // Another order on the key may have been under way at the same time.
            let other = orders.get(&self.key).filter(|marks| !tickets.are_back(marks));
            let first = other.map_or(self.first_mark, |marks| self.first_mark.min(*marks.start()));
            orders.insert(self.key, first..=mark);
        }
    }
}

impl HandOver for Outbox {
    /// A worker tries a new correction itself. That then reaches the store before the worker's next
    /// request does, and on a connection that is already open.
    fn owe(self: Arc<Self>, correction: Charge, ticket: &Ticket) {
        if correction.status == Status::Decided {
            self.untold.lock().push((correction, ticket.clone()));
            return self.has_news.notify_one();
        }
        if correction.is_from_outbox() {
            return self.take_back(correction, ticket);
        }
        let Ok(worker) = Handle::try_current() else {
            return self.add(correction, ticket, Duration::ZERO);
        };
        self.add(correction, ticket, HEAD_START);
        let key = correction.key;
        worker.spawn(async move { self.send_if_fresh(key).await });
    }

    fn resolve_later(&self, call: CallInDoubt, ticket: &Ticket) {
        let refused = self.book.lock().add_in_doubt(call, ticket);
        match refused {
            None => self.has_news.notify_one(),
            Some(call) => self.give_up_in_doubt(&call, &no_room()),
        }
    }
}

async fn wait_until(is_done: impl Fn() -> bool, most: Duration) -> Result<(), StoreError> {
    let started = Instant::now();
    while !is_done() {
        if started.elapsed() >= most {
            let cause =
                format!("it is still owed corrections after {most:?}, and is being tried again");
            return Err(StoreError::new(Kind::Unreachable, cause));
        }
        sleep(POLL).await;
    }
    Ok(())
}

fn no_room() -> String {
    format!("the outbox, which holds up to {MOST_OWED}, is full")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Limiter, Period, backend::local::memory::Memory, model::Origin};

    #[test]
    fn a_stop_in_the_middle_of_a_turn_logs_each_correction_once() {
        let credits = Limiter::calendar("credits", 100, Period::Lifetime);
        let spend = Charge::spend(credits, "ann".into(), 7, Origin::Direct);
        let refund = Charge { action: Action::Refund, owed_until: u64::MAX, ..spend };
        // While it is out, it either comes back or is followed by another of the same amount.
        for (comes_back, logged) in [(true, 1), (false, 2)] {
            let memory = |_| Arc::new(Memory::new(10, Clock::System)) as _;
            let outbox = Outbox::new(Clock::System, DELIVERED_WITHIN, memory);
            outbox.post(refund);
            let _turn = outbox.book.lock().take_fresh(Instant::now().into()).unwrap();
            match comes_back {
                true => outbox.tickets.issue().owe([refund]),
                false => outbox.post(refund),
            }
            outbox.give_up_all();
            assert_eq!(outbox.given_up.load(Relaxed), logged);
        }
    }
}
