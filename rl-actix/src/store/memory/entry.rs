//! One caller's buckets, in 32 bytes where they fit.

use smallvec::SmallVec;

use crate::limiter::{SmallTally, Tally};

/// Stands for a key. With the bits that chose the shard it is about 90 bits of a keyed hash, so
/// two callers do not share one, and no client can aim at another's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Fingerprint {
    pub(super) hash: u64,
    pub(super) check: u16,
}

pub(super) struct Bucket {
    pub(super) id: u32,
    /// How much of its limit was spent at the last step, in 255ths.
    pub(super) share: u8,
    pub(super) tally: Tally,
}

pub(super) type Buckets = SmallVec<[Bucket; 1]>;

/// The fingerprint's fields are spelt out so that no padding follows them.
pub(super) enum Entry {
    Small { hash: u64, check: u16, id: u32, share: u8, tally: SmallTally },
    Large { hash: u64, check: u16, buckets: Box<Buckets> },
}

const _: () = assert!(size_of::<Entry>() <= 32);

impl Entry {
    /// `None` if nothing was spent.
    pub(super) fn new(print: Fingerprint, buckets: Buckets) -> Option<Self> {
        (!buckets.is_empty()).then(|| Self::pack(print, buckets))
    }

    #[inline]
    fn pack(Fingerprint { hash, check }: Fingerprint, buckets: Buckets) -> Self {
        if let [Bucket { id, share, ref tally }] = buckets[..]
            && let Some(tally) = SmallTally::new(tally)
        {
            return Self::Small { hash, check, id, share, tally };
        }
        Self::Large { hash, check, buckets: Box::new(buckets) }
    }

    #[inline]
    pub(super) fn update(&mut self, step: impl FnOnce(&mut Buckets)) {
        match *self {
            Self::Large { ref mut buckets, .. } => step(buckets),
            Self::Small { id, share, tally, .. } => {
                let mut buckets = Buckets::from_buf([Bucket { id, share, tally: tally.widen() }]);
                step(&mut buckets);
                *self = Self::pack(self.fingerprint(), buckets);
            }
        }
    }

    #[inline]
    pub(super) fn fingerprint(&self) -> Fingerprint {
        let (Self::Small { hash, check, .. } | Self::Large { hash, check, .. }) = *self;
        Fingerprint { hash, check }
    }

    /// From then on the caller is idle.
    pub(super) fn until(&self) -> u64 {
        match self {
            Self::Small { tally, .. } => tally.until(),
            Self::Large { buckets, .. } => {
                buckets.iter().map(|bucket| bucket.tally.until()).max().unwrap_or(0)
            }
        }
    }

    /// The largest share spent of any of its limits.
    pub(super) fn share(&self, now: u64) -> u8 {
        let live = |share, until| if until > now { share } else { 0 };
        match self {
            Self::Small { share, tally, .. } => live(*share, tally.until()),
            Self::Large { buckets, .. } => buckets
                .iter()
                .map(|bucket| live(bucket.share, bucket.tally.until()))
                .max()
                .unwrap_or(0),
        }
    }
}
