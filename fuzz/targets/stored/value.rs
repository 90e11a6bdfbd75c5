//! Makes limiters, and stored values for them: sound ones, then damaged.

use std::time::Duration;

use arbitrary::Arbitrary;
use rl_actix::{Limiter, Period, fuzzing::bucket_id};

const MAX_LIMIT: u64 = 1_000_000_000_000;
const MAX_USED: u64 = (1 << 40) - 1;
pub const DAY: u64 = 86_400_000_000;

/// A number that is as often small as large.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Number {
    Small(u8),
    Medium(u32),
    Large(u64),
    BelowTheTop(u8),
}

impl Number {
    pub fn up_to(self, top: u64) -> u64 {
        match self {
            Self::Small(number) => top.min(number.into()),
            Self::Medium(number) => top.min(number.into()),
            Self::Large(number) => number % (top + 1),
            Self::BelowTheTop(gap) => top.saturating_sub(gap.into()),
        }
    }

    pub fn count(self) -> u64 {
        self.up_to(MAX_LIMIT).max(1)
    }

    fn span(self) -> u64 {
        self.up_to(366 * DAY).max(1_000)
    }
}

/// A limiter, and what the value holds for it.
#[derive(Arbitrary, Debug)]
pub struct Bucket {
    kind: Kind,
    limit: Number,
    shadow: bool,
    /// How long ago it was written.
    age: Number,
    used: Number,
    epoch: u8,
}

#[derive(Arbitrary, Debug)]
enum Kind {
    /// Each older slot is a gap before the next, and its tokens. `used` is the newest slot's.
    Window {
        span: Number,
        older: Vec<(Number, Number)>,
    },
    TokenBucket {
        per: Number,
        refill: Number,
        progress: Number,
        life: Number,
    },
    Calendar {
        monthly: bool,
        life: Number,
    },
}

impl Bucket {
    pub fn limiter(&self, name: &'static str) -> Limiter {
        let (limit, time) = (self.limit.count(), Duration::from_micros);
        let limiter = match self.kind {
            Kind::Window { span, .. } => Limiter::sliding_window(name, limit, time(span.span())),
            Kind::TokenBucket { per, refill, .. } => {
                Limiter::token_bucket(name, limit, refill.count(), time(per.span()))
            }
            Kind::Calendar { monthly: true, .. } => Limiter::calendar(name, limit, Period::Month),
            Kind::Calendar { .. } => Limiter::calendar(name, limit, Period::Day),
        };
        if self.shadow { limiter.shadow() } else { limiter }
    }

    /// Appends it in the stored format, and says how many of its tokens are out at `now`.
    pub fn write(&self, limiter: &Limiter, now: u64, value: &mut Vec<u8>) -> u64 {
        let at = now - self.age.up_to(now);
        let used = self.used.up_to(MAX_USED);
        let (mut slots, mut in_slots) = (Vec::new(), 0);
        let (life, extra, out) = match self.kind {
            Kind::Window { span, ref older } => {
                let (span, mut latest, mut out) = (span.span(), at, used);
                for (gap, tokens) in older.iter().take(60) {
                    let (gap, tokens) = (gap.up_to(span).max(1), tokens.count());
                    if gap > latest
                        || latest - gap + span <= at
                        || used + in_slots + tokens > MAX_USED
                    {
                        break;
                    }
                    (latest, in_slots) = (latest - gap, in_slots + tokens);
                    out += if latest + span > now { tokens } else { 0 };
                    slots.splice(..0, slot(span, latest, tokens));
                }
                (span, in_slots, out)
            }
            Kind::TokenBucket { per, refill, progress, life } => {
                let progress = progress.up_to(per.span() - 1);
                let earned = u128::from(now - at) * u128::from(refill.count());
                let regained = (earned + u128::from(progress)) / u128::from(per.span());
                (life.span(), progress, used - regained.min(used.into()) as u64)
            }
            Kind::Calendar { life, .. } => (life.span(), 0, used),
        };
        value.extend(pack(&[
            (1, 1),
            (bucket_id(limiter).into(), 4),
            (at + life, 7),
            (at, 7),
            (used + in_slots, 5),
            (extra, 6),
            (self.epoch.into(), 1),
            (slots.len() as u64, 2),
        ]));
        value.extend(slots);
        if at + life > now { out } else { 0 }
    }
}

fn slot(span: u64, latest: u64, tokens: u64) -> Vec<u8> {
    let time = (latest, if span <= 1 << 32 { 4 } else { 6 });
    if tokens < 256 { pack(&[time, (tokens, 1)]) } else { pack(&[time, (0, 1), (tokens, 5)]) }
}

/// The low bytes of each number, little-endian.
fn pack(fields: &[(u64, usize)]) -> Vec<u8> {
    fields.iter().flat_map(|&(number, size)| number.to_le_bytes().into_iter().take(size)).collect()
}

#[derive(Arbitrary, Debug)]
pub enum Damage<'a> {
    Overwrite { place: u16, bytes: &'a [u8] },
    Insert { place: u16, bytes: &'a [u8] },
    Cut { place: u16 },
    Repeat,
}

impl Damage<'_> {
    pub fn apply(&self, value: &mut Vec<u8>) {
        let size = value.len();
        let within = |place| usize::from(place) % (size + 1);
        match *self {
            Self::Overwrite { place, bytes } => {
                value[within(place)..].iter_mut().zip(bytes).for_each(|(old, new)| *old = *new);
            }
            Self::Insert { place, bytes } => {
                value.splice(within(place)..within(place), bytes.iter().copied());
            }
            Self::Cut { place } => value.truncate(within(place)),
            Self::Repeat => value.extend_from_within(..size.min(1_024)),
        }
    }
}
