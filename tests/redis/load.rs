//! Steady spends from two workers, checked one by one, while a test disturbs the servers.

use std::{
    sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use rl_actix::{RedisOptions, Store};
use rl_test_servers::wait_until;
use tokio::time::sleep;

use crate::common::{PLENTY, SECOND, within};

pub struct Load {
    tallies: Vec<Tally>,
    stopped: AtomicBool,
}

/// What one caller has seen.
#[derive(Debug, Default)]
pub struct Tally {
    pub caller: u32,
    served: AtomicU64,
    failed: AtomicU64,
    /// The store's latest count.
    used: AtomicU64,
}

/// Runs `disturb` under load, and then requires that every caller is counted within two seconds.
/// It panics if a spend outlives `deadline` or is charged twice.
pub async fn under_load(
    options: RedisOptions,
    deadline: Duration,
    callers: &[u32],
    disturb: impl FnOnce(&Load),
) -> Vec<Tally> {
    let store = options.deadline(deadline).await.unwrap();
    let tallies = callers.iter().map(|&caller| Tally { caller, ..Tally::default() }).collect();
    let load = Load { tallies, stopped: AtomicBool::new(false) };
    thread::scope(|scope| {
        for share in load.tallies.chunks(callers.len().div_ceil(2)) {
            let spends = share.iter().map(|tally| tally.spend(&store, deadline, &load.stopped));
            scope.spawn(|| actix_web::rt::System::new().block_on(join_all(spends)));
        }
        let _stop = Stop(&load.stopped);
        load.wait_for_spends(callers);
        disturb(&load);
        let calm = Instant::now();
        load.wait_for(callers, 1, |tally| &tally.served);
        assert!(calm.elapsed() < 2 * SECOND, "counting resumed after {:?}", calm.elapsed());
        load.wait_for_spends(callers);
    });
    load.tallies
}

/// Ends the load even if the test panics.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

impl Load {
    /// Until each of these callers has been served ten more times.
    pub fn wait_for_spends(&self, callers: &[u32]) {
        self.wait_for(callers, 10, |tally| &tally.served);
    }

    pub fn wait_for_failures(&self, callers: &[u32]) {
        self.wait_for(callers, 10, |tally| &tally.failed);
    }

    fn wait_for(&self, callers: &[u32], more: u64, counter: fn(&Tally) -> &AtomicU64) {
        let tallies = self.tallies.iter().filter(|tally| callers.contains(&tally.caller));
        let goals =
            Vec::from_iter(tallies.map(|tally| (tally, counter(tally).load(SeqCst) + more)));
        wait_until("every caller to get that far", || {
            goals.iter().all(|(tally, goal)| counter(tally).load(SeqCst) >= *goal)
        });
    }
}

impl Tally {
    /// Nothing failed, and the store counted each spend.
    pub fn assert_exact(&self) {
        let [failed, used, served] =
            [&self.failed, &self.used, &self.served].map(|count| count.load(SeqCst));
        assert_eq!((failed, used), (0, served), "{self:?}");
    }

    /// A spend that failed may have been charged, once. So the caller then only reads until the
    /// store answers: more failed spends would leave room for a double charge to hide in.
    async fn spend(&self, store: &Store, deadline: Duration, stopped: &AtomicBool) {
        let (mut spending, mut in_doubt) = (true, 0);
        while !stopped.load(SeqCst) {
            let call = async {
                match spending {
                    true => store.acquire(PLENTY, self.caller, 1).await,
                    false => store.peek(PLENTY, self.caller).await,
                }
            };
            let cost = u64::from(spending);
            let outcome = within(deadline + SECOND / 10, call).await;
            spending = outcome.is_ok();
            if let Ok(decision) = outcome {
                let used = PLENTY.limit() - decision.remaining();
                let unexplained = used.saturating_sub(self.used.swap(used, SeqCst) + cost);
                assert!(unexplained <= in_doubt, "a spend was charged twice: {self:?}");
                in_doubt -= unexplained;
                self.served.fetch_add(cost, SeqCst);
            } else {
                in_doubt += cost;
                self.failed.fetch_add(1, SeqCst);
            }
            sleep(SECOND / 100).await;
        }
    }
}
