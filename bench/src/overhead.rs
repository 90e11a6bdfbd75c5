//! Time per request above a bare app, in process, on one thread.

use rl_actix::Store;

use crate::{
    apps::{EXTENSIBLE, GOVERNOR, HOUR, MINUTE, OURS, PLENTY, Running, Setup, Via, at_random},
    chart,
    report::{paired, row, table},
};

const ROUNDS: u64 = 400;
const PER_ROUND: usize = 1_000;

pub(crate) type Contender = (&'static str, Setup, Via);

/// The peer that the others are compared with comes first.
pub(crate) async fn contenders() -> Vec<Contender> {
    let shared = Store::memory().await;
    vec![
        (GOVERNOR, Setup::governor(PLENTY, MINUTE), Via::Direct),
        (EXTENSIBLE, Setup::extensible(PLENTY, MINUTE), Via::Direct),
        (OURS, Setup::ours(PLENTY, MINUTE).await, Via::Direct),
        ("rl-actix: flood, burst and daily, behind a proxy", Setup::stack().await, Via::Proxy),
        ("floor: two constant headers", Setup::Floor, Via::Direct),
        ("rl-actix: plan lookup, monthly quota, global cap", Setup::plans(&shared), Via::Direct),
        (
            "rl-actix: one window, on that same store",
            Setup::ours_on(&shared, PLENTY, MINUTE),
            Via::Direct,
        ),
    ]
}

/// Each contender's overhead in nanoseconds. Every round times them all, each next to a bare app.
async fn overheads(contenders: Vec<Contender>, callers: u32) -> Vec<f64> {
    let bare = Setup::Bare.start().await;
    let mut apps: Vec<(Running, Via, Vec<f64>, Vec<f64>)> = Vec::new();
    for (_, setup, via) in contenders {
        let app = setup.start().await;
        app.time(0..callers, via).await;
        apps.push((app, via, Vec::new(), Vec::new()));
    }
    for round in 0..ROUNDS {
        // An app inherits the caches and the heap of the one before it, so the order is shuffled.
        let mut order = Vec::from_iter(&mut apps);
        fastrand::Rng::with_seed(round).shuffle(&mut order);
        for (app, via, times, bare_times) in order {
            bare_times.push(bare.time(at_random(round, PER_ROUND, callers), *via).await);
            times.push(app.time(at_random(round, PER_ROUND, callers), *via).await);
        }
    }
    apps.iter()
        .map(|(_, _, times, bare_times)| paired(times, bare_times, |time, bare| time - bare))
        .collect()
}

pub async fn beside_peers() {
    let names: Vec<_> = contenders().await.into_iter().map(|(name, ..)| name).collect();
    let one = overheads(contenders().await, 1).await;
    let many = overheads(contenders().await, 100_000).await;
    table(
        "Overhead above a bare app",
        &["", "ns, one key", "x actix-governor", "ns, 100,000 keys", "x actix-governor"],
    );
    for (index, name) in names.iter().enumerate() {
        row(
            name,
            [&one, &many]
                .into_iter()
                .flat_map(|ns| [format!("{:.0}", ns[index]), format!("{:.2}", ns[index] / ns[0])]),
        );
    }
    let bars: Vec<_> = (0..5).map(|index| (names[index], [one[index], many[index]])).collect();
    chart::bars("overhead", "Nanoseconds added to a request", ["one key", "100,000 keys"], &bars);
}

/// The window is an hour, so that no caller expires while ten million are being met.
pub async fn by_callers() {
    table(
        "Overhead as callers grow",
        &["callers", "rl-actix, ns", "actix-governor, ns", "x actix-governor"],
    );
    for (label, callers) in
        [("100,000", 100_000), ("1,000,000", 1_000_000), ("10,000,000", 10_000_000)]
    {
        let store = Store::memory().max_keys(callers.max(4_000_000) as usize).await;
        let pair = vec![
            (OURS, Setup::ours_on(&store, PLENTY, HOUR), Via::Direct),
            (GOVERNOR, Setup::governor(PLENTY, HOUR), Via::Direct),
        ];
        let ns = overheads(pair, callers).await;
        row(
            label,
            [format!("{:.0}", ns[0]), format!("{:.0}", ns[1]), format!("{:.2}", ns[0] / ns[1])],
        );
    }
}
