//! Time as a store sees it: microseconds since the Unix epoch.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use tokio::sync::watch;

use crate::model::{SECOND, micros};

/// A clock that moves only by hand, for tests. Clones share one time.
///
/// A `max_wait` follows it too: a waiting request goes on when the test moves the clock.
///
/// ```
/// use rl_actix::{Limiter, Store, TestClock};
/// use std::time::Duration;
///
/// const HOURLY: Limiter = Limiter::sliding_window("hourly", 1, Duration::from_secs(3_600));
///
/// # actix_web::rt::System::new().block_on(async {
/// let clock = TestClock::new();
/// let store = Store::memory().clock(&clock).await;
/// assert!(store.acquire(HOURLY, "job", 1).await?.allowed());
/// assert!(!store.acquire(HOURLY, "job", 1).await?.allowed());
///
/// clock.advance(Duration::from_secs(3_600));
/// assert!(store.acquire(HOURLY, "job", 1).await?.allowed());
/// # Ok::<(), rl_actix::StoreError>(()) }).unwrap();
/// ```
#[derive(Clone, Debug)]
pub struct TestClock(watch::Sender<u64>);

impl TestClock {
    /// Stands at midnight UTC on 1 January 2030.
    pub fn new() -> Self {
        Self(watch::Sender::new(1_893_456_000 * SECOND))
    }

    /// Moves it forward.
    ///
    /// # Panics
    /// As [`set`](Self::set).
    #[track_caller]
    pub fn advance(&self, by: Duration) {
        self.set(self.now() + by);
    }

    /// Moves it to `time`, forward or back.
    ///
    /// # Panics
    /// After the year 2149, where Redis could no longer count exactly.
    #[track_caller]
    pub fn set(&self, time: SystemTime) {
        const YEAR_2150: u64 = 5_680_281_600 * SECOND;
        let time = since_epoch(time);
        assert!(time < YEAR_2150, "rl-actix: a TestClock must stay before the year 2150");
        self.0.send_replace(time);
    }

    /// Where it stands.
    pub fn now(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_micros(self.micros())
    }

    #[inline(never)]
    fn micros(&self) -> u64 {
        *self.0.borrow()
    }
}

impl Default for TestClock {
    fn default() -> Self {
        Self::new()
    }
}

/// The wall clock's time when the steady one read zero.
static ORIGIN: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Debug)]
pub(crate) enum Clock {
    /// The wall clock as it last [caught up](Self::catch_up), plus monotonic time. So it never steps back.
    System,
    Test(TestClock),
}

impl Clock {
    pub(crate) fn new(test: Option<TestClock>) -> Self {
        let clock = test.map_or(Self::System, Self::Test);
        clock.catch_up();
        clock
    }

    /// Monotonic time stands still while the machine sleeps, which would make every calendar late.
    pub(crate) fn catch_up(&self) {
        if let Self::System = self {
            catch_up(&ORIGIN, since_epoch(SystemTime::now()), steady_micros());
        }
    }

    #[inline(always)]
    pub(crate) fn now(&self) -> u64 {
        match self {
            Self::System => ORIGIN.load(Relaxed) + steady_micros(),
            Self::Test(clock) => clock.micros(),
        }
    }

    /// `None` for the system's clock.
    pub(crate) fn test_time(&self) -> Option<u64> {
        matches!(self, Self::Test(_)).then(|| self.now())
    }

    /// The latest time on this clock at which a server can have made a reading that has just arrived.
    /// A server has a clock of its own, which may differ by any amount, unless it is given a test's.
    #[cfg(any(feature = "redis", feature = "postgres"))]
    pub(crate) fn latest_time_of(&self, reading: &crate::model::Reading) -> u64 {
        match self {
            Self::System => self.now(),
            Self::Test(_) => reading.at,
        }
    }

    pub(crate) async fn sleep_until(&self, time: u64) {
        match self {
            Self::System => {
                tokio::time::sleep(Duration::from_micros(time.saturating_sub(self.now()))).await;
            }
            Self::Test(clock) => {
                // The wait cannot fail: `clock` is the sender.
                let _ = clock.0.subscribe().wait_for(|now| *now >= time).await;
            }
        }
    }
}

/// Monotonic time, since the first call in this process.
#[inline]
fn steady_micros() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    micros(START.elapsed())
}

pub(super) fn since_epoch(time: SystemTime) -> u64 {
    micros(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

/// A gap of under a second is only the two clocks being read apart, or slewed.
fn catch_up(origin: &AtomicU64, wall: u64, steady: u64) {
    if wall > origin.load(Relaxed) + steady + SECOND {
        origin.fetch_max(wall - steady, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clock_follows_a_sleep_but_no_jitter_and_no_step_back() {
        let origin = AtomicU64::new(1_000 * SECOND);
        for (wall, now) in
            [(1_005 * SECOND + 9, 1_005), (900 * SECOND, 1_005), (9_000 * SECOND, 9_000)]
        {
            catch_up(&origin, wall, 5 * SECOND);
            assert_eq!(origin.load(Relaxed) + 5 * SECOND, now * SECOND);
        }
    }
}
