//! The methods that vary a limiter and keep its bucket.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{Limiter, MAX_LIMIT, NEVER, OnFailure, Terms, check_span, micros};

impl Limiter {
    /// If the store fails, serve the request and state a full quota. By default it is a 503.
    pub const fn fail_open(mut self) -> Self {
        self.on_failure = OnFailure::Serve;
        self
    }

    /// If the store fails, count in this process, so that n replicas admit n times the limit.
    /// By default a failure is a 503, and one limiter with that default makes a whole spend so.
    pub const fn fail_local(mut self) -> Self {
        self.on_failure = OnFailure::CountLocally;
        self
    }

    /// Count, and report what would be refused. It never refuses, is not stated and fails open.
    pub const fn shadow(mut self) -> Self {
        self.shadow = true;
        self
    }

    /// Enforce without stating it in any field or body, so that strangers cannot watch an
    /// account's login attempts. A refusal still has its `Retry-After`.
    pub const fn hidden(mut self) -> Self {
        self.hidden = true;
        self
    }

    /// Keep one bucket for all metered callers, as a cap on an upstream.
    ///
    /// # Panics
    /// On a ban, since one caller's strikes would ban everyone.
    #[track_caller]
    pub const fn global(mut self) -> Self {
        assert!(!self.is_ban(), "a ban cannot be global: one caller would get everyone banned");
        self.global = true;
        self
    }

    /// Use one caller's own limit (capacity, for a token bucket). It beats a `limit` in live
    /// settings, though `scale` still multiplies it. On a global limiter, the lower of the two applies.
    /// Usage is kept. Zero refuses everything, and more than 10^12 counts as 10^12.
    pub const fn with_limit(mut self, limit: u64) -> Self {
        self.limit = if limit > MAX_LIMIT { MAX_LIMIT } else { limit };
        self.own_limit = true;
        self
    }

    /// Use one caller's own refill: the tokens that its bucket regains each `per`. Live settings treat
    /// it as they do a [caller's own limit](Self::with_limit). Usage is kept, and a bucket has the rate
    /// of the last spend from it, granted or not. Zero counts as 1, and more than 10^12 as 10^12.
    ///
    /// # Panics
    /// Unless this is a [`token_bucket`](Self::token_bucket).
    #[track_caller]
    pub const fn with_refill(mut self, refill: u64) -> Self {
        assert!(self.kind().refills, "a refill is for a `Limiter::token_bucket`");
        if !self.own_refill {
            self.terms = Terms::OwnRefill { declared: self.refill };
        }
        self.refill = match refill {
            0 => 1,
            1..=MAX_LIMIT => refill,
            _ => MAX_LIMIT,
        };
        self.own_refill = true;
        self
    }

    /// Count past the limit and never refuse. [`Decision::used`](crate::Decision::used) shows the
    /// overage, and a soft calendar keeps [closed periods](crate::Store::closed_periods) for a bill.
    ///
    /// # Panics
    /// On a ban. To watch one without enforcing it, use [`shadow`](Self::shadow).
    #[track_caller]
    pub const fn soft(mut self) -> Self {
        assert!(!self.is_ban(), "a ban cannot be soft; to only watch it, use `.shadow()`");
        self.soft = true;
        self
    }

    /// Make each further ban twice as long as the last, up to `longest`. That is forgotten after a
    /// day with no strike or ban, or after `longest` if that is more.
    ///
    /// # Panics
    /// Unless this is a [`ban`](Self::ban), and `longest` is from its first ban's length to 366 days.
    #[track_caller]
    pub const fn doubling_to(mut self, longest: Duration) -> Self {
        let (Terms::Ban { first, .. }, longest) = (self.terms, micros(longest)) else {
            panic!("`doubling_to` is for a `Limiter::ban`");
        };
        assert!(
            longest >= first && check_span(longest).is_ok(),
            "the longest ban must be no shorter than the first, and at most 366 days"
        );
        self.terms = Terms::Ban { first, longest };
        self
    }

    /// Start each period a whole number of days, weeks or months from `anchor`, such as the moment
    /// of a subscription. An anchor on January 31 gives February 28, then March 31.
    ///
    /// An anchor later than the current period's start is a new subscription: the count starts afresh once
    /// that moment has passed. Any other change of anchor extends the current period, with its usage, to the
    /// next boundary of the new anchor. A move of an hour or less earlier only shortens the next period.
    ///
    /// The store remembers the anchor for spends that bring none, and keeps
    /// [closed periods](crate::Store::closed_periods). A lifetime has no periods, and ignores its anchor.
    ///
    /// # Panics
    /// Unless this is a [`calendar`](Self::calendar).
    #[track_caller]
    pub fn anchored(mut self, anchor: SystemTime) -> Self {
        let Terms::Calendar { anchor: place, .. } = &mut self.terms else {
            panic!("rl-actix: limiter `{}` is no calendar, so it takes no anchor", self.name);
        };
        let bounded = |span| micros(span).min(NEVER) as i64;
        let since_epoch = anchor.duration_since(UNIX_EPOCH);
        *place = Some(since_epoch.map_or_else(|early| -bounded(early.duration()), bounded));
        self
    }

    /// Follow the clocks of a time zone, through daylight saving. The default is UTC. A new zone does
    /// not cut the current period short. On a calendar that is anchored or soft, it extends that period to
    /// the zone's next boundary.
    ///
    /// *Needs the `zones` feature.*
    ///
    /// # Panics
    /// Unless this is a [`calendar`](Self::calendar).
    #[cfg(feature = "zones")]
    #[track_caller]
    pub const fn in_zone(mut self, zone: super::Zone) -> Self {
        let Terms::Calendar { zone: place, .. } = &mut self.terms else {
            panic!("`in_zone` is for a `Limiter::calendar`");
        };
        *place = Some(zone);
        self
    }

    /// The limiter without one caller's refill, softness, anchor or zone. Any anchor is taken for a
    /// caller's. A caller's limit has replaced the declared one, so `own_limit` goes on marking it.
    pub(crate) fn for_any_caller(mut self) -> Self {
        match &mut self.terms {
            &mut Terms::OwnRefill { declared } => {
                (self.refill, self.terms) = (declared, Terms::None)
            }
            Terms::Calendar { anchor, zone } => {
                (*anchor, *zone) = (None, zone.filter(|_| !self.own_zone));
            }
            Terms::None | Terms::Ban { .. } => {}
        }
        let soft = self.soft_for_others.unwrap_or(self.soft);
        Self { soft, own_refill: false, soft_for_others: None, own_zone: false, ..self }
    }
}
