//! What a limit is, and how a spend changes a bucket. No I/O, clock or actix.
//!
//! Every time in this layer is microseconds since the Unix epoch, passed in.

mod address;
mod ban;
mod billing_day;
mod bounds;
mod bucket;
mod calendar;
mod caller;
mod charge;
mod correction;
mod decide;
mod decide_calendar;
mod decision;
mod error;
pub(crate) mod hash;
mod history;
mod holds;
mod ip;
mod key;
mod kinds;
mod lease_note;
mod leases;
mod limiter;
mod modifiers;
mod names;
mod networks;
mod packed;
mod restore;
mod sliding_window;
mod slots;
mod state;
pub(crate) mod strikes;
#[cfg(test)]
mod tests;
mod token_bucket;
mod zone;

#[cfg(feature = "redis")]
pub(crate) use self::calendar::boundaries_near;
#[cfg(feature = "admin")]
pub(crate) use self::key::text::unescape;
#[cfg(feature = "zones")]
pub use self::zone::Zone;
#[cfg(not(feature = "zones"))]
pub(crate) use self::zone::Zone;
pub use self::{
    address::{ClientAddress, Unreadable},
    caller::Caller,
    decision::Decision,
    error::ConfigError,
    key::{Key, ToKey},
    kinds::Period,
    limiter::Limiter,
};
pub(crate) use self::{
    billing_day::BillingDay,
    bounds::{MAX_LIMIT, MAX_NAME, SECOND, check_count, check_name, check_span, micros},
    charge::{
        Action, BucketId, CallId, Charge, Charges, CostSource, Note, Origin, Status, chosen_cost,
    },
    decide::{Buckets, Visit, decide},
    error::or_panic,
    history::{CLOSED_PERIODS, OtherBuckets},
    holds::{Holds, InFlight},
    ip::Ip,
    key::{DEFAULT_IPV6_PREFIX, text::key_text},
    kinds::{Algorithm, KINDS, Kind},
    lease_note::LeaseNote,
    limiter::{OnFailure, Terms, Values},
    networks::{Networks, parse_network},
    packed::PackedBucket,
    restore::Head,
    slots::{Slot, SlotList, Slots},
    state::{BucketState, MAX_USED, NEVER, Reading, Receipt, Tally},
};
#[cfg(any(feature = "redis", feature = "postgres"))]
pub(crate) use self::{
    decide::mark_unreached,
    leases::{Lease, Leases},
};
