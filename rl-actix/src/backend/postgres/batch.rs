//! Decides the spends that have gathered, in the order that they came, in one transaction.

use std::collections::HashMap;

use tokio::time::Instant;

use super::{
    columns::{Changes, LockedRow},
    connection::Connection,
    queue::{Inbox, Spend},
};
use crate::{
    Key, Limiter, StoreError, StoreErrorKind as Kind,
    backend::stored::Stored,
    model::{self, Buckets, Charge, SECOND, Visit},
};

/// A row's expiry is rounded up to this. While that column stays the same, Postgres can change the
/// row without touching an index.
const EXPIRY_STEP: u64 = 10 * SECOND;

/// Answers the spends in hand. If it fails before a write is sent, it leaves them as they were.
pub(super) async fn decide(connection: &Connection, inbox: &mut Inbox) -> Result<(), StoreError> {
    let spends = &mut inbox.spends;
    drop_late(connection, spends);
    let (mut rows, names, limiters) = Rows::named_by(spends);
    let locked = connection.lock(&names).await?;
    let (now, found) = locked.read(&names)?;
    let now = connection.setup.clock.test_time().unwrap_or(now);
    rows.load(&found, &limiters, now);
    drop_late(connection, spends);

    let mut decided = Vec::with_capacity(spends.len());
    for mut spend in spends.drain(..) {
        match spend.charges.iter().find(|charge| rows.stored(&charge.key).is_none()) {
            Some(&Charge { key, .. }) => spend.fail(&damaged(connection, &key)),
            None => {
                model::decide(&mut rows, &mut spend.charges, now);
                decided.push(spend);
            }
        }
    }

    let outcome = connection.commit(&rows.changes(&found, now)).await;
    inbox.expect_more_after(decided.len());
    for Spend { charges, reply, .. } in decided {
        let _ = reply.send(outcome.clone().map(|()| charges));
    }
    outcome
}

/// A request that has been told of a failure is not charged.
fn drop_late(connection: &Connection, spends: &mut Vec<Spend>) {
    let now = Instant::now();
    spends
        .extract_if(.., |spend| spend.deadline <= now && !spend.is_worth_sending_late())
        .for_each(|spend| spend.fail(&connection.setup.too_slow()));
}

#[cold]
fn damaged(connection: &Connection, key: &Key) -> StoreError {
    let table = &connection.setup.table;
    let cause = format!(
        "the row {key} of the Postgres table {table} does not hold counts that this release can read; delete it, or use another table"
    );
    StoreError::new(Kind::Damaged, cause)
}

/// The buckets of every caller in a batch.
#[derive(Default)]
struct Rows {
    places: HashMap<Key, usize>,
    /// `None` for a row that cannot be read.
    stored: Vec<Option<Stored>>,
}

impl Rows {
    /// Also returns each row's name, and the limiters that are asked of it. The names are sorted, so
    /// every transaction takes its rows in the same order, and no two can wait for each other.
    fn named_by(spends: &[Spend]) -> (Self, Vec<String>, Vec<Vec<Limiter>>) {
        let mut asked = HashMap::<Key, Vec<Limiter>>::with_capacity(spends.len());
        for Charge { key, limiter, .. } in spends.iter().flat_map(|spend| &spend.charges) {
            let limiters = asked.entry(*key).or_default();
            if limiters.iter().all(|known| known.id != limiter.id) {
                limiters.push(*limiter);
            }
        }
        let mut asked = Vec::from_iter(asked.into_iter().map(|row| (row.0.to_string(), row)));
        asked.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let places = asked.iter().map(|(_, (key, _))| *key).zip(0..).collect();
        let (names, limiters) =
            asked.into_iter().map(|(name, (_, limiters))| (name, limiters)).unzip();
        (Self { places, stored: Vec::new() }, names, limiters)
    }

    fn load(&mut self, found: &[LockedRow<'_>], limiters: &[Vec<Limiter>], now: u64) {
        self.stored.extend(found.iter().zip(limiters).map(|(row, limiters)| {
            let mut stored = Stored::default();
            stored.load(row.value, now, |id| limiters.iter().find(|limiter| limiter.id == id))?;
            Some(stored)
        }));
    }

    fn stored(&mut self, key: &Key) -> Option<&mut Stored> {
        self.stored.get_mut(self.places[key])?.as_mut()
    }

    fn changes<'a>(self, found: &[LockedRow<'a>], now: u64) -> Changes<'a> {
        let mut changes = Changes::default();
        for (stored, row) in self.stored.into_iter().zip(found) {
            let Some(mut stored) = stored else { continue };
            let mut value = Vec::with_capacity(row.value.len());
            let expires = stored.save(now, &mut value);
            if value != row.value {
                changes.add(row, value, expires.next_multiple_of(EXPIRY_STEP));
            }
        }
        changes
    }
}

impl Buckets for Rows {
    fn visit(&mut self, charge: &mut Charge, visit: Visit<'_>) {
        self.stored(&charge.key).expect("the row was read").visit(charge, visit);
    }
}
