//! The bytes that `lua/decide.lua` reads and returns.

use std::{fmt::Write as _, sync::LazyLock};

use redis::{Cmd, Script};
use smallvec::SmallVec;

use crate::{
    Key,
    limiter::{NEVER, Reading, Receipt},
    store::{Action, Line, Status, spend::mark_unreached},
};

const SOURCE: &str = concat!(
    include_str!("lua/tally.lua"),
    include_str!("lua/format.lua"),
    include_str!("lua/decide.lua")
);

static DIGEST: LazyLock<String> = LazyLock::new(|| Script::new(SOURCE).get_hash().to_owned());

/// A plan's number has to fit in a byte.
pub(super) const MAX_BATCH: usize = 128;

const ROW_SIZE: usize = 5 * 8 + 1;

/// One spend's lines on one key, packed. Spends with equal plans share one copy in a call.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Plan {
    packed: SmallVec<[u8; 200]>,
    lines: u32,
    /// The first line is a flood limit that can refuse.
    gated: bool,
}

pub(super) type Rows = SmallVec<[u8; 3 * ROW_SIZE + 5]>;

/// Redis decides the lines that await this key, but for those counted in this process.
fn is_remote(line: &Line, key: &Key) -> bool {
    line.awaits(key) && !line.local
}

impl Plan {
    /// `None` if no line is for Redis.
    pub(super) fn new(key: &Key, lines: &[Line]) -> Option<Self> {
        let mut plan = Self { packed: SmallVec::new(), lines: 0, gated: false };
        for line in lines.iter().filter(|line| is_remote(line, key)) {
            let Line { limiter, receipt, .. } = line;
            let receipt = if line.action == Action::Refund { *receipt } else { Receipt::default() };
            plan.gated |= plan.lines == 0 && line.is_flood() && !limiter.shadow;
            plan.lines += 1;
            plan.packed.extend_from_slice(&limiter.id.to_le_bytes());
            plan.packed.extend_from_slice(&[
                limiter.algorithm as u8,
                line.action as u8,
                line.is_flood().into(),
                limiter.shadow.into(),
                receipt.epoch,
            ]);
            for number in [
                limiter.limit,
                limiter.span,
                limiter.refill,
                line.amount,
                line.need,
                receipt.at,
                receipt.cost,
            ] {
                plan.packed.extend_from_slice(&(number as f64).to_le_bytes());
            }
        }
        (plan.lines > 0).then_some(plan)
    }

    /// Takes this plan's rows off the front of a key's reply. When flood refuses there is one.
    pub(super) fn take_rows(&self, reply: &mut &[u8]) -> Option<Rows> {
        let refused = self.gated && read_row(reply.first_chunk()?).0.wait > 0;
        let count = if refused { 1 } else { self.lines as usize };
        reply.split_off(..count * ROW_SIZE).map(Rows::from_slice)
    }
}

/// Writes the rows into the lines that the plan was made from.
pub(super) fn read_rows(rows: &[u8], key: &Key, lines: &mut [Line]) {
    let remote = lines.iter_mut().filter(|line| is_remote(line, key));
    for (line, row) in remote.zip(rows.as_chunks().0) {
        let (reading, receipt) = read_row(row);
        line.reading = reading;
        line.status = Status::Decided;
        if receipt.cost > 0 {
            line.receipt = receipt;
        }
    }
    if lines[0].is_flood() && lines[0].refuses() {
        mark_unreached(lines);
    }
}

fn read_row(row: &[u8; ROW_SIZE]) -> (Reading, Receipt) {
    let (numbers, epoch) = row.as_chunks();
    // A damaged value may yield any number, and none may overflow later sums.
    let [used, reset_after, wait, cost, at] =
        std::array::from_fn(|index| (f64::from_le_bytes(numbers[index]) as u64).min(NEVER));
    (Reading { used, reset_after, wait }, Receipt { at, epoch: epoch[0], cost })
}

/// One script call in the making.
pub(super) struct Call<'a> {
    keys: Vec<&'a Key>,
    plans: Vec<&'a Plan>,
    spends: Vec<u8>,
}

impl<'a> Call<'a> {
    pub(super) fn new() -> Self {
        Self { keys: Vec::new(), plans: Vec::new(), spends: Vec::new() }
    }

    pub(super) fn add(&mut self, key: &'a Key, plans: impl Iterator<Item = &'a Plan>) {
        self.keys.push(key);
        for plan in plans {
            let index = self.plans.iter().position(|known| *known == plan).unwrap_or_else(|| {
                self.plans.push(plan);
                self.plans.len() - 1
            });
            self.spends.push(index as u8 + 1);
        }
        self.spends.push(0);
    }

    /// `with_source` sends the whole script, which a cluster routes by key as it does the digest.
    pub(super) fn command(&self, prefix: &str, test_time: Option<u64>, with_source: bool) -> Cmd {
        let mut command = Cmd::with_capacity(self.keys.len() + 5, self.keys.len() * 40 + 512);
        if with_source {
            command.arg("EVAL").arg(SOURCE)
        } else {
            command.arg("EVALSHA").arg(&*DIGEST)
        };
        command.arg(self.keys.len());
        let mut name = String::new();
        for key in &self.keys {
            command.arg(key_name(prefix, key, &mut name));
        }
        let mut plans = (test_time.unwrap_or(0) as f64).to_le_bytes().to_vec();
        for plan in &self.plans {
            plans.extend_from_slice(&plan.lines.to_le_bytes());
            plans.extend_from_slice(&plan.packed);
        }
        command.arg(plans).arg(&self.spends);
        command
    }
}

/// A key's text holds no braces, so the whole name picks the cluster slot.
pub(super) fn key_name<'a>(prefix: &str, key: &Key, buffer: &'a mut String) -> &'a str {
    buffer.clear();
    // Writing to a string cannot fail.
    let _ = write!(buffer, "{prefix}:{key}");
    buffer
}
