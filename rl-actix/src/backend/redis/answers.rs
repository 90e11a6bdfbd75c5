//! Works out each job's answer from the values that the script read.

use redis::Value;
use tokio::time::Instant;

use super::{
    batch::{Call, Job, Reply, Target},
    encoding::{KeySet, MAX_BATCH},
    wire,
};
use crate::{
    Key, Limiter, StoreError, StoreErrorKind as Kind,
    backend::{health::Health, stored::Stored},
    model::{Action, Buckets, Charge, Status, Visit, decide},
};

/// What `lua/call.lua` returned.
struct Report<'a> {
    /// For each key, its value before the call, or an error.
    values: &'a [Value],
    now: u64,
    wrote: bool,
    /// A byte for each job of the group of several keys: `0` if it did not fit. Empty if all did.
    fitted: &'a [u8],
}

impl<'a> Report<'a> {
    fn read(reply: &'a Value) -> Option<Self> {
        use Value::BulkString as Text;
        let [values @ .., Text(now), Text(written), Text(fitted)] = reply.as_sequence()? else {
            return None;
        };
        let now = str::from_utf8(now).ok()?.parse().ok()?;
        Some(Self { values, now, wrote: written != b"0", fitted })
    }
}

/// Hands out the answers of one round trip.
pub(super) struct Answers<'a> {
    target: &'a Target,
    /// `None` on a connection that was given up, whose replies may be out of date.
    health: Option<&'a Health>,
    now: Instant,
    /// They give back what was charged to spends that had already failed for lateness.
    refunds: Vec<Job>,
    /// An error means that the connection is of no more use.
    pub(super) outcome: Result<(), StoreError>,
}

impl<'a> Answers<'a> {
    pub(super) fn new(target: &'a Target, now: Instant) -> Self {
        Self { health: Some(&target.health), ..Self::after_giving_up(target, now) }
    }

    pub(super) fn after_giving_up(target: &'a Target, now: Instant) -> Self {
        Self { target, health: None, now, refunds: Vec::new(), outcome: Ok(()) }
    }

    /// As many as one batch can carry, while there are any.
    pub(super) fn take_refunds(&mut self) -> Option<Vec<Job>> {
        let last_batch = self.refunds.len().saturating_sub(MAX_BATCH);
        (!self.refunds.is_empty()).then(|| self.refunds.split_off(last_batch))
    }

    /// Returns the jobs that the script did not run, and wants with one key in each call.
    pub(super) fn deliver(&mut self, call: Call, reply: &Value) -> Vec<Job> {
        let report =
            Report::read(reply).filter(|report| report.values.len() == call.keys().count());
        let Some(report) = report else {
            for job in call.into_jobs() {
                let failure = self.failure(job.key(), reply);
                job.answer(failure);
            }
            return Vec::new();
        };
        self.health.inspect(|health| health.answered(report.wrote));
        let (singles, group) = report.values.split_at(report.values.len() - call.group_keys.len());
        self.deliver_singles(call.singles, singles, report.now);
        match group.first() {
            Some(Value::ServerError(error)) if error.code() == "APART" => return call.group,
            Some(_) => {
                self.deliver_group(call.group, &call.group_keys, Report { values: group, ..report })
            }
            None => {}
        }
        Vec::new()
    }

    fn deliver_singles(&mut self, jobs: Vec<Job>, values: &[Value], now: u64) {
        let (mut stored, mut jobs) = (Stored::default(), jobs.into_iter());
        for value in values {
            let same_key = jobs.as_slice().chunk_by(|a, b| a.key() == b.key()).next();
            let same_key = same_key.unwrap_or_default();
            let limiters = same_key.iter().flat_map(|job| &job.charges).map(|one| &one.limiter);
            let (count, loaded) = (same_key.len(), load(&mut stored, value, now, limiters));
            for mut job in jobs.by_ref().take(count) {
                if loaded {
                    decide(&mut stored, &mut job.charges, now);
                    self.hand_over(job);
                } else {
                    let failure = self.failure(job.key(), value);
                    job.answer(failure);
                }
            }
        }
    }

    fn deliver_group(&mut self, jobs: Vec<Job>, keys: &KeySet, report: Report<'_>) {
        let mut limiters = vec![Vec::new(); keys.len()];
        for charge in jobs.iter().flat_map(|job| &job.charges) {
            limiters[keys.place_of(&charge.key)].push(&charge.limiter);
        }
        let load_key = |(value, limiters): (_, Vec<_>)| {
            let mut stored = Stored::default();
            load(&mut stored, value, report.now, limiters.iter().copied()).then_some(stored)
        };
        let stored = report.values.iter().zip(limiters).map(load_key).collect();
        let mut group = Group { keys, stored };
        for (number, mut job) in jobs.into_iter().enumerate() {
            match job.charges.iter().find(|charge| !group.can_read(charge)) {
                None => {
                    decide(&mut group, &mut job.charges, report.now);
                    self.hand_over(job);
                }
                Some(&Charge { key, .. }) => {
                    let fitted = report.fitted.get(number) != Some(&b'0');
                    group.follow_script(&mut job.charges, fitted, report.now);
                    job.answer(self.failure(&key, &report.values[keys.place_of(&key)]));
                }
            }
        }
    }

    /// Answers a job that has been decided.
    #[inline]
    fn hand_over(&mut self, Job { charges, reply, deadline, .. }: Job) {
        if let Err(Reply::Done(Ok(charges))) = reply.send(Reply::Done(Ok(charges)))
            && deadline <= self.now
        {
            self.refund_late(charges);
        }
    }

    /// The request went on as if the store had failed, so the spend gets back what a refused one
    /// would. A hold needs no refund, since the next note on its lease leaves it out.
    #[cold]
    fn refund_late(&mut self, charges: Vec<Charge>) {
        let deadline = self.now + self.target.setup.deadline;
        for mut charge in charges {
            if charge.holds_tokens() && !charge.is_flood() && !charge.limiter.is_concurrent() {
                charge.ask_refund();
                self.refunds.push(Job::new(vec![charge], deadline, false).0);
            }
        }
    }

    /// The answer for a key that got an error, or a value that cannot be read.
    #[cold]
    fn failure(&mut self, key: &Key, reply: &Value) -> Reply {
        let (Target { setup, address, .. }, health) = (self.target, self.health);
        let bad_value = |detail| {
            let name = &mut String::new();
            let error = StoreError::of_bad_value(wire::key_name(&setup.prefix, key, name), detail);
            health.inspect(|health| health.damaged(&error));
            Reply::Done(Err(error))
        };
        let Value::ServerError(error) = reply else {
            return bad_value("its numbers do not add up");
        };
        let detail = error.details().unwrap_or_default();
        match error.code() {
            "BADVALUE" => bad_value(detail),
            code @ ("MOVED" | "ASK") if setup.servers.is_cluster() => {
                let to = detail.split_once(' ').map_or(detail, |(_slot, to)| to);
                Reply::Redirect { to: address.resolve(to), ask: code == "ASK" }
            }
            _ => {
                let trouble = StoreError::of_redis(&error.clone().into());
                health.inspect(|health| health.failed(&trouble));
                // After a failover the same name may lead to the new primary.
                if trouble.kind == Kind::ReadOnly {
                    self.outcome = Err(trouble.clone());
                }
                Reply::Done(Err(trouble))
            }
        }
    }
}

/// Takes up the buckets of `limiters`. False if `value` is an error, or is damaged.
fn load<'a>(
    stored: &mut Stored,
    value: &Value,
    now: u64,
    limiters: impl Iterator<Item = &'a Limiter> + Clone,
) -> bool {
    let bytes = match value {
        Value::BulkString(bytes) => &bytes[..],
        Value::Nil => &[],
        _ => return false,
    };
    stored.load(bytes, now, |id| limiters.clone().find(|limiter| limiter.id == id)).is_some()
}

/// The buckets of several keys.
struct Group<'a> {
    keys: &'a KeySet,
    /// `None` for a key that cannot be read.
    stored: Vec<Option<Stored>>,
}

impl Group<'_> {
    fn can_read(&self, charge: &Charge) -> bool {
        self.stored[self.keys.place_of(&charge.key)].is_some()
    }

    /// The script checks a value less strictly, so it may have decided a spend that cannot be
    /// decided here. This does what it did to the other keys, so that later spends on them are right.
    #[cold]
    fn follow_script(&mut self, charges: &mut [Charge], fitted: bool, now: u64) {
        for charge in charges.iter_mut() {
            if !self.can_read(charge) {
                charge.status = Status::Failed;
            } else if !fitted && charge.action == Action::Spend && !charge.is_flood() {
                charge.action = Action::Check;
            }
        }
        decide(self, charges, now);
    }
}

impl Buckets for Group<'_> {
    fn visit(&mut self, charge: &mut Charge, visit: Visit<'_>) {
        if let Some(stored) = &mut self.stored[self.keys.place_of(&charge.key)] {
            stored.visit(charge, visit);
        }
    }
}
