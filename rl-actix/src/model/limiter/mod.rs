//! The description of a limit.

mod unchecked;

use std::time::Duration;

use self::unchecked::Unchecked;
use super::{
    Algorithm, ConfigError, Kind, Period, Zone,
    hash::{absorb, of_name},
};

/// A named limit. It is a `Copy` description with no state: counts live in a
/// [`Store`](crate::Store).
///
/// A bucket is (name, algorithm, window, key), wherever it is spent from. So a new limit keeps
/// usage, and a new window or algorithm starts afresh. Names compare without regard to case.
///
/// ```
/// use rl_actix::{Limiter, Period};
/// use std::time::Duration;
///
/// const BURST: Limiter = Limiter::sliding_window("burst", 100, Duration::from_secs(60));
/// const MONTHLY: Limiter = Limiter::calendar("monthly", 50_000, Period::Month).fail_open();
/// ```
///
/// # Clashes
///
/// Do not give one name to two limiters with different windows or kinds. The middleware panics if you give
/// it such a pair, in `RateLimited::new` or `flood`. If the clash shows
/// only while a request is served, it is logged once, and the two limiters count apart.
///
/// The store knows a limiter by a short id, which is a hash of its name, kind and window. Very rarely, two
/// limiters get the same id. You then get an error that names both, in direct calls too. Rename one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Limiter {
    pub(crate) name: &'static str,
    pub(crate) limit: u64,
    /// The window of spends or strikes, a token bucket's `per`, or the longest hold. Zero for a calendar.
    pub(crate) span: u64,
    /// Tokens that a token bucket regains each `span`.
    pub(crate) refill: u64,
    pub(crate) terms: Terms,
    /// Names the bucket in every store; see [`bucket_id`].
    pub(crate) id: u32,
    pub(crate) algorithm: Algorithm,
    pub(crate) on_failure: OnFailure,
    pub(crate) shadow: bool,
    pub(crate) hidden: bool,
    pub(crate) global: bool,
    pub(crate) soft: bool,
    /// The limit is one caller's own, so live settings leave it alone.
    pub(crate) own_limit: bool,
    /// The same, for the refill.
    pub(crate) own_refill: bool,
    /// If its [`Caller`](super::Caller) has made the limiter soft: whether it is so for other callers.
    /// Live settings then change only this.
    pub(crate) soft_for_others: Option<bool>,
    /// The zone is its `Caller`'s, and not the declared one.
    pub(crate) own_zone: bool,
}

/// What only one kind of limiter has. None of it is part of the bucket's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Terms {
    None,
    /// A token bucket that has a caller's own refill keeps the one that it was declared with.
    OwnRefill {
        declared: u64,
    },
    /// How long bans last.
    Ban {
        first: u64,
        longest: u64,
    },
    /// An anchor may be before 1970.
    Calendar {
        anchor: Option<i64>,
        zone: Option<Zone>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OnFailure {
    Refuse,
    Serve,
    CountLocally,
}

/// The numbers that declare a limiter. Times are in microseconds.
pub(crate) struct Values {
    pub(crate) limit: u64,
    pub(crate) refill: u64,
    pub(crate) span: u64,
    pub(crate) ban_length: u64,
}

impl Limiter {
    /// At most `limit` tokens in any span of `window`. A token returns one window after it was
    /// spent: at most `window / 60` late, never early.
    ///
    /// # Panics
    /// Unless the name is 1 to 64 printable ASCII characters with none of `" \ , ; =`, the limit
    /// is 1 to 10^12 and the window is 1 ms to 366 days. In a `const` that is a compile error.
    #[track_caller]
    pub const fn sliding_window(name: &'static str, limit: u64, window: Duration) -> Self {
        Unchecked::new(Algorithm::SlidingWindow, limit, window).or_panic(name)
    }

    /// `capacity` tokens at once, then `refill` more each `per`, evenly.
    ///
    /// # Panics
    /// As [`sliding_window`](Self::sliding_window); `refill` is 1 to 10^12 too.
    #[track_caller]
    pub const fn token_bucket(
        name: &'static str,
        capacity: u64,
        refill: u64,
        per: Duration,
    ) -> Self {
        Unchecked::token_bucket(capacity, refill, per).or_panic(name)
    }

    /// `limit` tokens in each day, week or month, or in all. Periods follow the UTC calendar, unless
    /// the limiter is [`anchored`](Self::anchored).
    ///
    /// # Panics
    /// On a name or limit that [`sliding_window`](Self::sliding_window) refuses.
    #[track_caller]
    pub const fn calendar(name: &'static str, limit: u64, period: Period) -> Self {
        Unchecked::calendar(limit, period).or_panic(name)
    }

    /// At most `limit` tokens held at once. A request holds its cost from its admission until its
    /// body ends or is dropped, and never for more than `longest_hold`. For a job, use
    /// [`Store::hold`](crate::Store::hold).
    ///
    /// # Panics
    /// As [`sliding_window`](Self::sliding_window), with `longest_hold` for the window.
    #[track_caller]
    pub const fn concurrent(name: &'static str, limit: u64, longest_hold: Duration) -> Self {
        Unchecked::new(Algorithm::Concurrent, limit, longest_hold).or_panic(name)
    }

    /// Refuses a caller for `length` once it has had `strikes` strikes `within` that time.
    ///
    /// A strike is a refusal by a sliding window, a token bucket or flood on the ban's own key.
    /// [`strike_if`](crate::RateLimited::strike_if) picks statuses instead.
    ///
    /// # Panics
    /// As [`sliding_window`](Self::sliding_window); `length` is 1 ms to 366 days too.
    #[track_caller]
    pub const fn ban(name: &'static str, strikes: u64, within: Duration, length: Duration) -> Self {
        Unchecked::ban(strikes, within, length).or_panic(name)
    }

    /// [`sliding_window`](Self::sliding_window), for values read at run time.
    ///
    /// The process keeps one copy of each name for good, and warns once past 4,096 names. So give
    /// each kind of limit a name, and each customer a key.
    ///
    /// # Errors
    /// Where that would panic.
    pub fn try_sliding_window(
        name: &str,
        limit: u64,
        window: Duration,
    ) -> Result<Self, ConfigError> {
        Unchecked::new(Algorithm::SlidingWindow, limit, window).or_error(name)
    }

    /// [`token_bucket`](Self::token_bucket), for values read at run time.
    ///
    /// # Errors
    /// Where that would panic.
    pub fn try_token_bucket(
        name: &str,
        capacity: u64,
        refill: u64,
        per: Duration,
    ) -> Result<Self, ConfigError> {
        Unchecked::token_bucket(capacity, refill, per).or_error(name)
    }

    /// [`calendar`](Self::calendar), for values read at run time.
    ///
    /// # Errors
    /// Where that would panic.
    pub fn try_calendar(name: &str, limit: u64, period: Period) -> Result<Self, ConfigError> {
        Unchecked::calendar(limit, period).or_error(name)
    }

    /// [`concurrent`](Self::concurrent), for values read at run time.
    ///
    /// # Errors
    /// Where that would panic.
    pub fn try_concurrent(
        name: &str,
        limit: u64,
        longest_hold: Duration,
    ) -> Result<Self, ConfigError> {
        Unchecked::new(Algorithm::Concurrent, limit, longest_hold).or_error(name)
    }

    /// [`ban`](Self::ban), for values read at run time.
    ///
    /// # Errors
    /// Where that would panic.
    pub fn try_ban(
        name: &str,
        strikes: u64,
        within: Duration,
        length: Duration,
    ) -> Result<Self, ConfigError> {
        Unchecked::ban(strikes, within, length).or_error(name)
    }

    /// A limiter of any kind, from values that were read at run time. Those that the kind lacks are ignored.
    pub(crate) fn try_of(kind: &Kind, name: &str, values: Values) -> Result<Self, ConfigError> {
        let Values { limit, refill, span, ban_length } = values;
        let [span, ban_length] = [span, ban_length].map(Duration::from_micros);
        let mut unchecked = match (kind.period, kind.algorithm) {
            (Some(period), _) => Unchecked::calendar(limit, period),
            (_, Algorithm::Ban) => Unchecked::ban(limit, span, ban_length),
            (_, algorithm) => Unchecked::new(algorithm, limit, span),
        };
        unchecked.0.refill = if kind.refills { refill } else { 0 };
        unchecked.or_error(name)
    }

    #[inline]
    pub(crate) const fn kind(&self) -> &'static Kind {
        Kind::of(self.algorithm)
    }

    /// The name that fields, settings, logs and metrics use.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    /// The limit as declared (capacity, for a token bucket), before any live setting.
    pub const fn limit(&self) -> u64 {
        self.limit
    }

    #[inline(always)]
    pub(crate) const fn is_ban(&self) -> bool {
        matches!(self.algorithm, Algorithm::Ban)
    }

    #[inline(always)]
    pub(crate) const fn is_concurrent(&self) -> bool {
        matches!(self.algorithm, Algorithm::Concurrent)
    }

    #[inline(always)]
    pub(crate) const fn is_calendar(&self) -> bool {
        matches!(self.terms, Terms::Calendar { .. })
    }

    /// A cost that a program declares above this is its mistake. A ban has no cost, a soft limit
    /// takes any, and a lifetime's limit is whatever each caller has bought.
    pub(crate) const fn highest_cost(&self) -> u64 {
        match self.algorithm {
            Algorithm::Ban | Algorithm::Lifetime => u64::MAX,
            _ if self.soft => u64::MAX,
            _ => self.limit,
        }
    }

    /// Moves to another window, and so to another bucket.
    pub(crate) fn set_span(&mut self, span: u64) {
        self.span = span;
        self.id = bucket_id(self.name, self.algorithm, span);
    }

    #[inline]
    pub(crate) fn has_name(&self, name: &str) -> bool {
        std::ptr::eq(self.name, name) || self.name.eq_ignore_ascii_case(name)
    }

    /// The algorithm and its span, in words.
    pub(crate) fn describe(&self) -> String {
        let span = Duration::from_micros(self.span);
        let Kind { words, span_key, .. } = self.kind();
        if span_key.is_some() { format!("{words} {span:?}") } else { (*words).to_owned() }
    }
}

/// 32-bit FNV-1a of the lower-case name, the algorithm's number and the span as 8 little-endian
/// bytes. It is part of the stored format.
const fn bucket_id(name: &str, algorithm: Algorithm, span: u64) -> u32 {
    let mut hash = absorb(of_name(name), algorithm as u8);
    let mut rest: &[u8] = &span.to_le_bytes();
    while let [byte, tail @ ..] = rest {
        hash = absorb(hash, *byte);
        rest = tail;
    }
    hash
}
