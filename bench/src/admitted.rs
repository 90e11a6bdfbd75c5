//! What each algorithm admits at one stated quota, from the real middlewares in real time.

use std::time::{Duration, Instant};

use actix_web::{http::StatusCode, rt::time::sleep};

use crate::{
    apps::{Setup, Via, request},
    chart,
    report::{row, table},
};

const QUOTA: u32 = 20;
const WINDOW: Duration = Duration::from_secs(2);
const SECONDS: f64 = 9.0;

/// The caller sends one request, waits until just before a window has passed, and then asks every
/// few milliseconds.
pub async fn run() {
    let mut apps = [
        ("rl-actix: sliding window", Setup::ours(QUOTA, WINDOW).await.start().await, Vec::new()),
        ("actix-governor: GCRA", Setup::governor(QUOTA, WINDOW).start().await, Vec::new()),
        (
            "actix-extensible-rate-limit: fixed window",
            Setup::extensible(QUOTA, WINDOW).start().await,
            Vec::new(),
        ),
    ];
    let (start, mut pause) = (Instant::now(), WINDOW.mul_f64(0.85));
    while start.elapsed().as_secs_f64() < SECONDS {
        for (_, app, admitted) in &mut apps {
            if app.count(&mut vec![request(0, Via::Direct)], StatusCode::OK).await == 1 {
                admitted.push(start.elapsed().as_secs_f64());
            }
        }
        sleep(std::mem::replace(&mut pause, Duration::from_millis(4))).await;
    }
    let lines = apps.map(|(name, _, admitted)| {
        // The harness reads its clock a moment after the limiter did, so it allows a millisecond.
        let in_window = |now: f64| {
            admitted
                .iter()
                .filter(|&&at| at <= now && now - at < WINDOW.as_secs_f64() - 0.001)
                .count() as f64
        };
        (
            name,
            (0..=(SECONDS * 100.0) as u32)
                .map(|step| f64::from(step) / 100.0)
                .map(|now| (now, in_window(now)))
                .collect::<Vec<_>>(),
        )
    });
    table("Admitted at a stated quota of 20 in 2 s", &["", "most in any 2 s"]);
    for (name, points) in &lines {
        row(name, [points.iter().map(|point| point.1).fold(0.0, f64::max).to_string()]);
    }
    chart::lines("admitted", "Requests admitted in the last 2 s, at a stated quota of 20", &lines);
}
