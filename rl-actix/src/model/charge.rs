//! One limiter's part in a spend: what is asked of the store, and what it answered.

use crate::{
    Key, Limiter,
    model::{LeaseNote, MAX_LIMIT, NEVER, OnFailure, Reading, Receipt, Tally},
};

/// The numbers are those of `redis/lua/decide.lua`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Takes `amount` if every enforced `Spend` on the key fits.
    Spend = 1,
    /// Reports whether `need` would fit.
    Peek = 2,
    /// Returns `amount` of the spend that `receipt` is for.
    Refund = 3,
    /// Takes `amount` even past the limit.
    Force = 4,
    Reset = 5,
    /// Is a `Spend` that takes nothing. Unlike a peek, it starts a token bucket's new refill.
    Check = 6,
    /// Only delivers the charge's [`LeaseNote`].
    Renew = 7,
    /// Counts a strike, which may start a ban.
    Strike = 8,
    /// Starts a ban that lasts `amount`.
    Ban = 9,
    /// Returns `amount` to a calendar's current period, with no receipt.
    GiveBack = 10,
    /// Undoes the `GiveBack` that `receipt` is for, unless its period is over.
    TakeBack = 11,
    /// Asks a shared store what became of the call in the charge's [`Note::InDoubt`]. That call can
    /// no longer run afterwards.
    #[cfg_attr(not(any(feature = "redis", feature = "postgres")), allow(dead_code))]
    Resolve = 12,
    /// Reads a calendar's closed period into a [`Note::Closed`]. `amount` says which, from 1 for the newest.
    ReadClosed = 13,
}

impl Action {
    /// The action asks whether `need` fits.
    #[inline(always)]
    pub(crate) fn needs_room(self) -> bool {
        matches!(self, Self::Spend | Self::Peek | Self::Check)
    }

    /// Someone has ordered this of the store itself, so no failure setting can stand in for it.
    #[inline]
    pub(crate) fn is_order(self) -> bool {
        matches!(self, Self::Reset | Self::Ban | Self::GiveBack | Self::ReadClosed)
    }
}

/// What only some charges have to tell their store, or to hear from it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Note {
    None,
    Lease(LeaseNote),
    /// The answer repeats an earlier one, so the store has not been asked.
    #[cfg(any(feature = "redis", feature = "postgres"))]
    Repeated,
    Closed(Tally),
    /// A calendar's boundaries around now, since Redis cannot work them out from an anchor or a zone. With
    /// them is the billing day that Redis has said that it remembers, which they allow for.
    #[cfg(feature = "redis")]
    Boundaries([u64; 4], super::BillingDay),
    /// A call whose reply was lost, and what it asked of the charge's bucket.
    #[cfg(any(feature = "redis", feature = "postgres"))]
    InDoubt(CallId, #[cfg_attr(not(feature = "redis"), expect(dead_code))] Action),
}

/// Names one call to a shared store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CallId {
    /// Names the link or connection that made it. It is random, and has 48 bits.
    pub(crate) sender: u64,
    /// Higher in each later call of that sender, from 1.
    pub(crate) number: u64,
}

/// Most spends outside the middleware have one charge.
pub(crate) type Charges = smallvec::SmallVec<[Charge; 1]>;

/// A key, and a limiter's id.
pub(crate) type BucketId = (Key, u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Pending,
    /// `reading` is the store's answer.
    Decided,
    /// A correction that a backend has taken over, and has yet to answer.
    #[cfg_attr(not(any(feature = "redis", feature = "postgres")), expect(dead_code))]
    HandedOver,
    /// The store failed, and the limiter does not count locally.
    Failed,
    /// There is no caller, or live settings turned the limiter off or lowered it under a declared cost.
    Skipped,
    /// Flood refused the request first, or an outer rule set has made the same charge.
    Unreached,
}

/// What asked for a charge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// Decided before the other charges, and not refunded when they refuse. At most one, the first.
    Flood,
    App,
    /// The attribute at this position on its handler.
    #[cfg_attr(not(feature = "macros"), expect(dead_code))]
    Route(u8),
    /// A `Meter`, or a call on the store.
    Direct,
}

/// Who had a say in what a charge costs its bucket. A cost that can never fit is the program's
/// mistake only if no request could have avoided it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CostSource {
    /// The request chose the cost.
    Request,
    /// The program set the cost, but the request may choose which other charges share the bucket.
    Program,
    /// The program set the cost, and the key is the request's caller.
    ProgramForCaller,
}

/// One limiter's part in a spend. A spend is a list of charges that are decided together.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Charge {
    pub(crate) limiter: Limiter,
    pub(crate) key: Key,
    pub(crate) amount: u64,
    /// What has to fit: the sum over this spend's charges for the same bucket.
    pub(crate) need: u64,
    /// How long after its arrival the request may still be waiting for this charge.
    pub(crate) max_wait: u64,
    /// The limit that a caller asks for on a global cap, or `u64::MAX`. Settings may yet lift the cap above it.
    pub(crate) callers_limit: u64,
    /// If the outbox has had this charge: the time from which it no longer matters. Otherwise zero.
    pub(crate) owed_until: u64,
    pub(crate) reading: Reading,
    /// The tokens that a reservation took with this charge, while observers are waiting for their true cost.
    pub(crate) estimate: u64,
    /// What a change to a calendar did to the count that warnings go by: that count before, and after.
    pub(crate) rise: [u64; 2],
    /// What a spend took. Once any other change is decided, its cost is how many tokens moved.
    pub(crate) receipt: Receipt,
    pub(crate) note: Note,
    pub(crate) action: Action,
    pub(crate) status: Status,
    pub(crate) origin: Origin,
    /// Which of a request's rule sets it was spent under, outermost first.
    pub(crate) frame: u8,
    pub(crate) cost_source: CostSource,
    /// Counted in this process because the store failed.
    pub(crate) local: bool,
    /// For a ban: a refusal on its key is a strike.
    pub(crate) strikes_on_refusal: bool,
}

/// A cost as a request chose it. One that is negative or huge is above every limit.
pub(crate) fn chosen_cost(cost: impl TryInto<u64>) -> u64 {
    cost.try_into().unwrap_or(u64::MAX)
}

/// A cost of zero spends one, so that a request cannot choose to be free.
fn amount_of(cost: u64) -> u64 {
    cost.clamp(1, MAX_LIMIT + 1)
}

impl Charge {
    #[inline]
    pub(crate) fn spend(limiter: Limiter, key: Key, cost: u64, origin: Origin) -> Self {
        let amount = amount_of(cost);
        Self {
            limiter,
            key: if limiter.global { Key::GLOBAL } else { key },
            amount,
            need: amount,
            max_wait: 0,
            callers_limit: u64::MAX,
            owed_until: 0,
            estimate: 0,
            rise: [0; 2],
            reading: Reading::default(),
            receipt: Receipt::default(),
            note: Note::None,
            action: Action::Spend,
            status: Status::Pending,
            origin,
            frame: 0,
            cost_source: CostSource::Request,
            local: false,
            strikes_on_refusal: true,
        }
    }

    pub(crate) fn set_cost(&mut self, cost: u64) {
        (self.amount, self.need) = (amount_of(cost), amount_of(cost));
    }

    #[inline]
    pub(crate) fn is_flood(&self) -> bool {
        self.origin == Origin::Flood
    }

    #[inline(always)]
    pub(crate) fn is_pending(&self) -> bool {
        self.status == Status::Pending
    }

    pub(crate) fn bucket(&self) -> BucketId {
        (self.key, self.limiter.id)
    }

    pub(crate) fn same_bucket(&self, other: &Self) -> bool {
        self.limiter.id == other.limiter.id && self.key == other.key
    }

    /// The charge asks for tokens, and would wait for them.
    #[inline]
    pub(crate) fn may_wait(&self) -> bool {
        self.max_wait > 0 && self.action == Action::Spend && !self.limiter.is_ban()
    }

    /// The store itself found the tokens that were asked for.
    #[inline]
    pub(crate) fn is_granted(&self) -> bool {
        self.status == Status::Decided && self.reading.wait == 0 && !self.local
    }

    /// The tokens asked for were not there.
    #[inline]
    pub(crate) fn is_short(&self) -> bool {
        self.reading.wait > 0 && self.status == Status::Decided
    }

    #[inline]
    pub(crate) fn refuses(&self) -> bool {
        self.is_short() && !self.limiter.shadow
    }

    /// The charge is flood and refuses, so no other charge of the spend is reached or stated.
    #[inline]
    pub(crate) fn is_refusing_flood(&self) -> bool {
        self.is_flood() && self.refuses()
    }

    /// The store failed, and this limiter has no way to serve without it.
    #[inline]
    pub(crate) fn fails_closed(&self) -> bool {
        let is_strict = self.limiter.on_failure == OnFailure::Refuse && !self.limiter.shadow;
        self.status == Status::Failed && (is_strict || self.action.is_order())
    }

    /// The charge fails closed on tokens that the request still stood to get.
    #[inline]
    pub(crate) fn is_unavailable(&self) -> bool {
        self.fails_closed() && self.action == Action::Spend
    }

    /// The spend that has this charge will not be served.
    #[inline]
    pub(crate) fn ends_the_spend(&self) -> bool {
        self.refuses() || self.is_unavailable()
    }

    /// The charge takes tokens only if the whole spend fits.
    pub(crate) fn is_conditional(&self) -> bool {
        self.action == Action::Spend && !self.is_flood() && !self.limiter.is_ban()
    }

    #[inline]
    pub(crate) fn remaining(&self) -> u64 {
        self.limiter.limit.saturating_sub(self.reading.used)
    }

    /// `None` if the tokens were there, or never will be.
    fn wait(&self) -> Option<u64> {
        Some(self.reading.wait).filter(|wait| (1..NEVER).contains(wait))
    }

    /// Until every refusing charge fits. `None` if none refuses, or one never will fit.
    pub(crate) fn longest_wait(charges: &[Self]) -> Option<u64> {
        let mut refusing = charges.iter().filter(|charge| charge.refuses());
        refusing.try_fold(None, |longest, charge| Some(longest.max(Some(charge.wait()?))))?
    }

    /// The charge took tokens that it has not given back.
    #[inline]
    pub(crate) fn holds_tokens(&self) -> bool {
        self.receipt.cost > 0 && self.action == Action::Spend
    }

    /// The charge has a concurrency limiter's tokens, which must be released.
    #[inline]
    pub(crate) fn is_open_hold(&self) -> bool {
        self.limiter.is_concurrent() && self.holds_tokens()
    }

    /// A copy that holds the tokens from now on, so that they cannot be refunded twice.
    pub(crate) fn hand_over(&mut self) -> Self {
        let holder = *self;
        self.receipt.cost = 0;
        holder
    }

    /// Asks the store for another step on the same bucket.
    pub(crate) fn ask(&mut self, action: Action, amount: u64) {
        self.action = action;
        self.amount = amount;
        self.status = Status::Pending;
    }

    /// Takes in a later charge on the same bucket, if one refund can stand for both. Says if it did.
    pub(crate) fn absorb(&mut self, later: &Self) -> bool {
        let alike = self.same_bucket(later)
            && (self.origin, self.frame, self.local) == (later.origin, later.frame, later.local);
        if alike && !self.holds_tokens() {
            *self = *later;
        } else if alike
            && later.holds_tokens()
            && self.receipt.is_beside(later.receipt, &self.limiter)
        {
            self.amount += later.amount;
            self.estimate += later.estimate;
            self.receipt.cost += later.receipt.cost;
            self.reading = later.reading;
        } else {
            return false;
        }
        true
    }

    /// Asks for the tokens back, if it holds any.
    pub(crate) fn ask_refund(&mut self) {
        if self.holds_tokens() {
            self.ask(Action::Refund, self.amount);
        }
    }
}
