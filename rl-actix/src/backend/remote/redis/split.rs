//! Decides a spend whose keys cannot share a script call.
//!
//! All keys are read side by side, and flood is spent in that round. Only if all have room are they
//! charged, side by side again. So a refused spend holds no tokens that others could be refused for,
//! unless it lost a race between the rounds.
//!
//! A global bucket is everyone's, so it is kept out of a race that can be seen coming. When a
//! caller's own spends in flight could use up its room, the global bucket is charged after the rest.
//! That takes a third round, as the loser's refund would, so it is done only if there is time.

use std::sync::{Arc, OnceLock};

use futures_util::{StreamExt, future::join_all, stream, stream::FuturesUnordered};
use smallvec::SmallVec;
use tokio::time::{Instant, timeout_at};

use super::Redis;
use crate::{
    Key, StoreError,
    backend::{
        key_hasher::KeyHasher,
        remote::{Parcel, Remote},
    },
    model::{Action, Charge, Status, mark_unreached},
};

const PLACES: usize = 1_024;
/// Other replicas' spends cannot be seen, so each one in flight here is taken to stand for this many.
const UNSEEN: u64 = 8;

/// Counts this process's split spends in flight on each key. A few keys share each count.
pub(super) struct SpendsInFlight {
    /// Each spend holds a clone of its key's place.
    places: OnceLock<Box<[Arc<()>]>>,
    hasher: KeyHasher,
}

impl SpendsInFlight {
    pub(super) fn new() -> Self {
        Self { places: OnceLock::new(), hasher: KeyHasher::new() }
    }

    fn join(&self, key: &Key) -> Arc<()> {
        let places = self.places.get_or_init(|| (0..PLACES).map(|_| Arc::default()).collect());
        places[self.hasher.of(key).1 as usize % PLACES].clone()
    }
}

/// A spend's pending charges on one key.
struct Part {
    charges: Parcel,
    /// Where each is in the spend.
    places: Vec<usize>,
    error: Option<StoreError>,
    /// The part's place among the [`SpendsInFlight`], and how many others were there when it came.
    presence: Arc<()>,
    earlier_spends: u64,
}

impl Part {
    fn all_of(spend: &mut [Charge], remote: &Remote, in_flight: &SpendsInFlight) -> Vec<Self> {
        let pending = (0..spend.len()).filter(|&at| spend[at].is_pending());
        let mut places = Vec::from_iter(pending.map(|at| (spend[at].key, at)));
        places.sort_by(|a, b| a.0.words().cmp(b.0.words()));
        let part = |same_key: &[(Key, usize)]| {
            let presence = in_flight.join(&same_key[0].0);
            let places = Vec::from_iter(same_key.iter().map(|&(_, at)| at));
            let charges = places.iter().map(|&at| Parcel::take_over(&mut spend[at])).collect();
            Self {
                charges: remote.parcel_of(charges),
                places,
                error: None,
                earlier_spends: others_holding(&presence),
                presence,
            }
        };
        places.chunk_by(|a, b| a.0 == b.0).map(part).collect()
    }

    fn is_global(&self) -> bool {
        self.charges[0].key == Key::GLOBAL
    }

    /// The key was read to have room, but perhaps not for the other spends in flight as well.
    fn may_lose_a_race(&self) -> bool {
        let in_flight = self.earlier_spends.max(others_holding(&self.presence));
        let mut charges = self.charges.iter().filter(|charge| charge.is_conditional());
        charges.any(|charge| charge.remaining() / charge.need.max(1) <= in_flight * UNSEEN)
    }

    /// The spend will not be served: a charge refuses, or was not decided and cannot do without.
    fn ends_the_spend(&self) -> bool {
        let is_unavailable = |charge: &Charge| {
            charge.is_pending() && Charge { status: Status::Failed, ..*charge }.is_unavailable()
        };
        self.charges.iter().any(|charge| charge.refuses() || is_unavailable(charge))
    }
}

/// Leaves out the table's own reference, and this one.
fn others_holding(place: &Arc<()>) -> u64 {
    Arc::strong_count(place) as u64 - 2
}

impl Redis {
    pub(super) async fn decide_apart(
        &self,
        spend: &mut [Charge],
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let reads = Part::all_of(spend, &self.setup.remote, &self.in_flight).into_iter();
        let mut reads = FuturesUnordered::from_iter(reads.map(|part| self.read(part, deadline)));
        // A frozen server must leave the others time to be charged.
        let (mut parts, halfway) = (Vec::new(), deadline - self.setup.remote.deadline / 2);
        while let Ok(Some(part)) = timeout_at(halfway, reads.next()).await {
            parts.push(part);
        }
        let mut fits = !parts.iter().any(Part::ends_the_spend);
        let has_time = Instant::now() + self.setup.remote.deadline * 3 / 4 < deadline;
        let is_race = has_time && parts.iter().any(|it| !it.is_global() && it.may_lose_a_race());
        let last = parts.extract_if(.., |part| is_race && part.is_global()).next();
        let charges = stream::iter(parts).chain(reads).map(|part: Part| {
            fits &= !part.ends_the_spend();
            self.charge_if(fits, part, deadline)
        });
        let mut parts: Vec<Part> = charges.buffer_unordered(usize::MAX).collect().await;
        if let Some(part) = last {
            let fits = fits && !parts.iter().any(Part::ends_the_spend);
            parts.push(self.charge_if(fits, part, deadline).await);
        }
        if parts.iter().any(Part::ends_the_spend) {
            parts = join_all(parts.into_iter().map(|part| self.refund(part, deadline))).await;
        }

        let flooded = parts.iter().any(|part| part.charges[0].is_refusing_flood());
        let mut outcome = Ok(());
        for part in parts {
            outcome = outcome.and(part.error.map_or(Ok(()), Err));
            for (place, charge) in part.places.into_iter().zip(part.charges.claim()) {
                if !flooded || charge.is_flood() || charge.limiter.is_ban() || charge.is_open_hold()
                {
                    spend[place] = charge;
                }
            }
        }
        if flooded {
            mark_unreached(spend);
        }
        outcome
    }

    /// Decides the part, but only asks whether its conditional charges would fit.
    async fn read(&self, mut part: Part, deadline: Instant) -> Part {
        let swap = |charges: &mut [Charge], places: &[usize], action| {
            places.iter().for_each(|&place| charges[place].action = action);
        };
        let conditional = (0..part.charges.len()).filter(|&at| part.charges[at].is_conditional());
        let conditional = SmallVec::<[usize; 4]>::from_iter(conditional);
        swap(&mut part.charges, &conditional, Action::Check);
        part.error = self.call(&mut part.charges, deadline).await.err();
        swap(&mut part.charges, &conditional, Action::Spend);
        part
    }

    async fn charge_if(&self, fits: bool, mut part: Part, deadline: Instant) -> Part {
        if fits && part.error.is_none() {
            for charge in part.charges.iter_mut().filter(|charge| charge.is_conditional()) {
                charge.status = Status::Pending;
            }
            part.error = self.call(&mut part.charges, deadline).await.err();
        }
        part
    }

    /// Returns whatever the part took. A refund that fails is the outbox's, and changes no verdict.
    /// The pipeline ends any hold, with a lease's note, which does no harm if it comes late.
    async fn refund(&self, mut part: Part, deadline: Instant) -> Part {
        if part.error.is_none() {
            let taken = part.charges.iter_mut().filter(|it| !it.is_flood() && !it.is_open_hold());
            taken.for_each(Charge::ask_refund);
            let _ = self.call(&mut part.charges, deadline).await;
        }
        part
    }
}
