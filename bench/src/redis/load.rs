//! Keeps 256 tasks deciding on one thread for a short while.

use std::{
    cell::Cell,
    fs,
    rc::Rc,
    time::{Duration, Instant},
};

use actix_web::rt;
use rl_test_servers::Redis;

use super::work::Work;

const TASKS: usize = 256;
const LENGTH: Duration = Duration::from_millis(300);

pub struct Load {
    pub decisions: u64,
    pub per_second: f64,
    pub calls_per_second: f64,
    /// CPU time for each decision.
    pub redis_micros: f64,
    pub client_micros: f64,
}

pub async fn load(redis: &Redis, work: &Work) -> Load {
    let before = (calls(redis), redis.cpu_seconds(), thread_cpu_seconds(), Instant::now());
    let decisions = drive(work, move |done| done % 64 == 0 && before.3.elapsed() >= LENGTH).await;
    let (seconds, client) = (before.3.elapsed().as_secs_f64(), thread_cpu_seconds() - before.2);
    Load {
        decisions,
        per_second: decisions as f64 / seconds,
        calls_per_second: (calls(redis) - before.0) as f64 / seconds,
        redis_micros: (redis.cpu_seconds() - before.1) * 1e6 / decisions as f64,
        client_micros: client * 1e6 / decisions as f64,
    }
}

/// Decides until `enough` holds for the number begun, and returns that number.
pub async fn drive(work: &Work, enough: impl Fn(u64) -> bool + Copy + 'static) -> u64 {
    let begun = Rc::new(Cell::new(0));
    let task = |_| {
        let (work, begun) = (work.clone(), begun.clone());
        rt::spawn(async move {
            while !enough(begun.get()) {
                begun.set(begun.get() + 1);
                work.decide().await;
                // A decision that never waits would otherwise keep the other tasks from running.
                if begun.get() % 32 == 0 {
                    rt::task::yield_now().await;
                }
            }
        })
    };
    for task in Vec::from_iter((0..TASKS).map(task)) {
        task.await.unwrap();
    }
    begun.get()
}

/// Scripts and transactions run so far. Each is one round trip of ours or of the peer's.
pub fn calls(redis: &Redis) -> u64 {
    let stats: String = redis.command(&["INFO", "commandstats"]);
    let transactions = stats
        .lines()
        .find_map(|line| line.strip_prefix("cmdstat_exec:calls=")?.split(',').next()?.parse().ok());
    redis.script_calls() + transactions.unwrap_or(0)
}

fn thread_cpu_seconds() -> f64 {
    let stat = fs::read_to_string("/proc/thread-self/schedstat").expect("this section needs Linux");
    stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9
}
