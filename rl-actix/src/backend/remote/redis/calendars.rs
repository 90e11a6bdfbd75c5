//! What the script has to be told about a calendar.
//!
//! The script knows only UTC days and months, so any other calendar brings its own boundaries. A job may
//! bring no anchor or zone for a caller whose history remembers one. If a period has to be added, the
//! script then changes nothing, and says what it remembers. The job is sent again with those boundaries.

use smallvec::SmallVec;

use crate::{
    Limiter,
    model::{Action, Algorithm, BillingDay, Charge, Note, boundaries_near},
};

/// The numbers that only one kind of limiter has.
pub(super) type Terms = SmallVec<[f64; 13]>;

const NO_ANCHOR: f64 = f64::NEG_INFINITY;

fn numbers_of(day: BillingDay) -> [f64; 2] {
    [day.anchor.map_or(NO_ANCHOR, |anchor| anchor as f64), day.zone.into()]
}

/// Gives a charge the boundaries around `now`, if it needs them.
#[inline]
pub(super) fn note_boundaries(charge: &mut Charge, now: u64) {
    if charge.limiter.has_periods() && charge.action != Action::Resolve {
        let is_known_to_script = BillingDay::of(&charge.limiter) == BillingDay::default()
            && charge.limiter.algorithm != Algorithm::Week;
        let remembered = match charge.note {
            Note::Boundaries(_, remembered) => remembered,
            _ if is_known_to_script => return,
            _ => BillingDay::default(),
        };
        let boundaries = boundaries_near(&remembered.complete(charge.limiter), now);
        charge.note = Note::Boundaries(boundaries, remembered);
    }
}

/// Takes in the details of the script's `REMEMBERED` error: the number of a charge in its job, its
/// limiter's id, an anchor and a zone. The charges before it keep their boundaries, since one of them
/// may be what sets the billing day. So each resend of a job gets further than the last.
pub(super) fn note_remembered(charges: &mut [Charge], details: &str, now: u64) -> Option<()> {
    let (number, numbers) = details.split_once(' ')?;
    let passed = number.parse::<usize>().ok()?.checked_sub(1)?;
    let mut numbers = numbers.split(' ').map(|number| number.parse::<f64>().ok());
    let [id, anchor, zone] = [numbers.next()??, numbers.next()??, numbers.next()??];
    let day = BillingDay { anchor: anchor.is_finite().then_some(anchor as i64), zone: zone as u32 };
    for charge in charges.iter_mut().skip(passed).filter(|it| f64::from(it.limiter.id) == id) {
        if charge.action != Action::Resolve {
            charge.note =
                Note::Boundaries(boundaries_near(&day.complete(charge.limiter), now), day);
        }
    }
    Some(())
}

/// The terms that `lua/calendar.lua` names. A spend that needs none of them has none.
pub(super) fn terms(charge: &Charge) -> Terms {
    let (boundaries, remembered) = match charge.note {
        Note::Boundaries(boundaries, remembered) => (boundaries, remembered),
        _ if charge.estimate == 0 && charge.action.needs_room() => return Terms::new(),
        _ => Default::default(),
    };
    let brought = match charge.limiter.has_periods() {
        true => BillingDay::of(&charge.limiter),
        false => BillingDay::default(),
    };
    let (start, end) =
        charge.date().map_or((0, 0), |time| remembered.dated_period(&charge.limiter, time));
    let (is_undoing, is_local) = (charge.is_undoing(), charge.receipt.is_local);
    let counts = [charge.estimate, is_undoing.into(), is_local.into(), start, end];
    let days = [brought, brought.or(remembered)].into_iter().flat_map(numbers_of);
    days.chain(boundaries.into_iter().chain(counts).map(|number| number as f64)).collect()
}

/// What `lua/plain.lua` takes in place of a span and a term: twice the zone, plus one if the limiter is
/// billed, and then the anchor.
pub(super) fn plain_terms(limiter: &Limiter) -> [f64; 2] {
    if !limiter.has_periods() {
        return [0.0, NO_ANCHOR];
    }
    let [anchor, zone] = numbers_of(BillingDay::of(limiter));
    [2.0 * zone + f64::from(limiter.is_billed()), anchor]
}
