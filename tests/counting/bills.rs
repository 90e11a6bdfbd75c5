//! Usage that can be invoiced: closed periods, a remembered billing day, and events that add up.

use std::{
    sync::mpsc::{Receiver, channel},
    time::{Duration, SystemTime},
};

use jiff::Timestamp;
use rl_actix::{Limiter, Outcome, Period, Store, StoreErrorKind, Zone};

use crate::support::{Backend, on_every_store};

on_every_store!(
    a_soft_month_can_be_read_after_its_end,
    the_last_three_periods_with_usage_are_kept,
    a_late_settlement_amends_the_period_that_was_charged,
    a_job_with_no_anchor_keeps_the_billing_day_and_its_zone,
    a_late_charge_with_no_anchor_brings_an_emptied_period_back_on_the_billing_day,
    a_late_charge_goes_by_the_billing_day_that_is_remembered_when_it_comes,
    a_late_charge_with_no_zone_brings_a_short_day_back_short,
    a_job_that_comes_together_with_the_first_anchor_can_be_settled,
    a_reset_or_refund_before_the_first_spend_does_not_set_the_billing_day,
    a_reset_that_brings_an_anchor_sets_the_billing_day_and_keeps_the_last_period,
    a_period_that_would_overlap_takes_over_the_usage,
    a_refusal_after_a_change_of_anchor_says_when_tokens_return,
    an_anchor_that_moves_by_a_moment_costs_no_quota,
    a_new_subscription_closes_the_period_at_its_anchor,
    one_callers_anchor_does_not_hide_anothers_usage,
    a_soft_limit_of_zero_has_no_share_to_cross,
    no_other_limiter_keeps_a_period,
    the_changes_in_events_add_up_to_what_was_used,
    an_estimate_crosses_no_share_and_hides_no_crossing,
    a_billed_period_crosses_a_share_once,
    a_decision_has_exact_times,
);

const MONTH: Limiter = Limiter::calendar("month", 100, Period::Month);
const MINUTE: Duration = Duration::from_secs(60);

/// A date, or a date and a time in UTC.
fn at(time: &str) -> SystemTime {
    let time = format!("{time}{}Z", if time.contains('T') { "" } else { "T00:00" });
    time.parse::<Timestamp>().unwrap().try_into().unwrap()
}

async fn assert_closed(store: &Store, limiter: Limiter, expected: &[(&str, &str, u64)]) {
    let periods = store.closed_periods(limiter, "acme").await.unwrap();
    assert_eq!(
        Vec::from_iter(periods.iter().map(|it| (it.start(), it.end(), it.used()))),
        Vec::from_iter(expected.iter().map(|&(start, end, used)| (at(start), at(end), used))),
    );
}

/// Each event's outcome and change, and whether it crossed 80%.
fn events(store: &Store) -> Receiver<(Outcome, i64, bool)> {
    let (tell, events) = channel();
    store.on_decision(move |it| _ = tell.send((it.outcome(), it.change(), it.crossed(0.8))));
    events
}

async fn settle(store: &Store, limiter: Limiter, most: u64, used: u64) {
    let reservation = store.reserve(limiter, "acme", most).await.unwrap();
    reservation.used(used);
    reservation.settle().await.unwrap();
}

async fn a_soft_month_can_be_read_after_its_end(backend: Backend) {
    let (api, job) = backend.replicas().await;
    api.acquire(MONTH.soft(), "acme", 100).await.unwrap();
    api.acquire(MONTH.soft(), "acme", 30).await.unwrap();
    backend.clock.set(at("2030-01-31T23:59:59"));
    assert_closed(&job, MONTH, &[]).await;
    for time in ["2030-02-01", "2030-03-07T23:59"] {
        backend.clock.set(at(time));
        assert_closed(&job, MONTH, &[("2030-01-01", "2030-02-01", 130)]).await;
        assert_eq!(job.peek(MONTH, "acme").await.unwrap().used(), 0);
    }
    backend.clock.set(at("2030-03-08"));
    assert_closed(&job, MONTH, &[]).await;
}

async fn the_last_three_periods_with_usage_are_kept(backend: Backend) {
    const DAY: Limiter = Limiter::calendar("day", 100, Period::Day).soft();
    let store = backend.store().await;
    for day in [1, 2, 3, 5, 6] {
        backend.clock.set(at(&format!("2030-01-0{day}T12:00")));
        store.acquire(DAY, "acme", day).await.unwrap();
    }
    let [second, third, fifth] = [
        ("2030-01-02", "2030-01-03", 2),
        ("2030-01-03", "2030-01-04", 3),
        ("2030-01-05", "2030-01-06", 5),
    ];
    assert_closed(&store, DAY, &[fifth, third, second]).await;
    store.refund(DAY, "acme", 6).await.unwrap();
    backend.clock.set(at("2030-01-07"));
    store.acquire(DAY, "acme", 7).await.unwrap();
    assert_closed(&store, DAY, &[fifth, third, second]).await;
    store.reset(DAY, "acme").await.unwrap();
    assert_closed(&store, DAY, &[fifth, third, second]).await;
}

async fn a_late_settlement_amends_the_period_that_was_charged(backend: Backend) {
    let (store, month) = (backend.store().await, MONTH.soft());
    let mut open = Vec::new();
    for used in [3, 70, 0] {
        open.push(store.reserve(month, "acme", 50).await.unwrap());
        open.last().unwrap().used(used);
    }
    backend.clock.set(at("2030-02-01T00:01"));
    open.pop().unwrap().settle().await.unwrap();
    store.acquire(month, "acme", 9).await.unwrap();
    drop(open);
    store.flush().await.unwrap();
    assert_closed(&store, MONTH, &[("2030-01-01", "2030-02-01", 73)]).await;
    assert_eq!(store.peek(MONTH, "acme").await.unwrap().used(), 9);
}

async fn a_job_with_no_anchor_keeps_the_billing_day_and_its_zone(backend: Backend) {
    let (api, job) = backend.replicas().await;
    let zone = Zone::named("America/New_York").unwrap();
    let month = MONTH.anchored(at("2030-01-15T05:00")).in_zone(zone);
    backend.clock.set(at("2030-01-20"));
    api.acquire(month, "acme", 1).await.unwrap();

    backend.clock.set(at("2030-02-20"));
    let first = job.acquire(MONTH, "acme", 100).await.unwrap();
    // The clocks of New York have gone forward by then.
    assert_eq!((first.used(), first.resets_at()), (100, Some(at("2030-03-15T04:00"))));
    backend.clock.set(at("2030-03-02"));
    assert!(!api.acquire(month, "acme", 1).await.unwrap().allowed());

    // After months with no spend, and with another key in the same spend.
    backend.clock.set(at("2030-09-01"));
    let caller = rl_actix::Caller::new("acme");
    let everyone = Limiter::sliding_window("everyone", 500, MINUTE).global();
    let later = job.acquire_all([MONTH, everyone], caller, 2).await.unwrap();
    assert_eq!((later.used(), later.resets_at()), (2, Some(at("2030-09-15T04:00"))));
    assert_eq!(job.peek(everyone, "acme").await.unwrap().used(), 2);
    backend.clock.set(at("2030-09-16"));
    assert_closed(&job, MONTH, &[("2030-08-15T04:00", "2030-09-15T04:00", 2)]).await;
}

async fn a_late_charge_with_no_anchor_brings_an_emptied_period_back_on_the_billing_day(
    backend: Backend,
) {
    let (store, anchored) = (backend.store().await, MONTH.anchored(at("2029-06-10")));
    // The charge either has to open the next period, or finds that one open.
    for (key, is_next_open) in [("ann", false), ("bob", true)] {
        let (start, end) = match is_next_open {
            false => (at("2029-12-10"), at("2030-01-10")),
            true => (at("2030-01-10"), at("2030-02-10")),
        };
        store.acquire(anchored, key, 1).await.unwrap();
        let job = store.reserve(MONTH, key, 4).await.unwrap();
        store.refund(MONTH, key, 5).await.unwrap();
        backend.clock.set(end + MINUTE);
        if is_next_open {
            store.acquire(anchored, key, 1).await.unwrap();
        }
        job.used(7);
        job.settle().await.unwrap();
        let closed = store.closed_periods(MONTH, key).await.unwrap();
        let closed = Vec::from_iter(closed.iter().map(|it| (it.start(), it.end(), it.used())));
        assert_eq!(closed, [(start, end, 3)], "{key}");
    }

    // An anchor that came after the period does not move it.
    let job = store.reserve(MONTH.soft(), "acme", 4).await.unwrap();
    store.refund(MONTH, "acme", 4).await.unwrap();
    backend.clock.set(at("2030-03-03"));
    store.acquire(MONTH.anchored(at("2030-03-02")), "acme", 1).await.unwrap();
    job.used(7);
    job.settle().await.unwrap();
    assert_closed(&store, MONTH, &[("2030-02-01", "2030-03-01", 3)]).await;
}

async fn a_late_charge_goes_by_the_billing_day_that_is_remembered_when_it_comes(backend: Backend) {
    let store = backend.store().await;
    backend.clock.set(at("2030-01-01"));
    store.acquire(MONTH.anchored(at("2029-06-10")), "acme", 1).await.unwrap();
    backend.clock.set(at("2030-01-15"));
    let job = store.reserve(MONTH, "acme", 4).await.unwrap();
    store.refund(MONTH, "acme", 4).await.unwrap();
    backend.clock.set(at("2030-02-13"));
    store.acquire(MONTH.anchored(at("2029-06-12")), "acme", 1).await.unwrap();
    job.used(7);
    job.settle().await.unwrap();
    let closed = [("2030-01-10", "2030-01-12", 3), ("2029-12-10", "2030-01-10", 1)];
    assert_closed(&store, MONTH, &closed).await;
}

async fn a_late_charge_with_no_zone_brings_a_short_day_back_short(backend: Backend) {
    let (store, day) = (backend.store().await, Limiter::calendar("day", 100, Period::Day).soft());
    let london = day.in_zone(Zone::named("Europe/London").unwrap());
    // This day starts at midnight in UTC too, and then the clocks go forward.
    backend.clock.set(at("2030-03-31T12:00"));
    store.acquire(london, "acme", 1).await.unwrap();
    let job = store.reserve(day, "acme", 4).await.unwrap();
    store.refund(day, "acme", 5).await.unwrap();
    backend.clock.set(at("2030-04-03"));
    job.used(7);
    job.settle().await.unwrap();
    assert_closed(&store, day, &[("2030-03-31", "2030-03-31T23:00", 3)]).await;
}

async fn a_job_that_comes_together_with_the_first_anchor_can_be_settled(backend: Backend) {
    let store = backend.store().await;
    backend.clock.set(at("2030-01-15"));
    let old_job = store.reserve(MONTH, "acme", 4).await.unwrap();
    old_job.used(7);
    backend.clock.set(at("2030-02-15"));
    // Redis gets these in one call, and sends them all back when the last needs the new anchor.
    let (short, long, anchored, settled) = tokio::join!(
        store.reserve(MONTH, "acme", 4),
        store.reserve(MONTH, "acme", 4),
        store.acquire(MONTH.anchored(at("2029-06-10")), "acme", 1),
        old_job.settle(),
    );
    let (short, long, _, ()) = (short.unwrap(), long.unwrap(), anchored.unwrap(), settled.unwrap());
    let before = store.peek(MONTH, "acme").await.unwrap().used();
    short.used(1);
    short.settle().await.unwrap();
    assert_eq!(store.peek(MONTH, "acme").await.unwrap().used(), before - 3);

    // The boundaries that it was sent again with are out of date by now, and the anchor is forgotten.
    backend.clock.set(at("2031-06-15"));
    long.used(7);
    long.settle().await.unwrap();
    assert_eq!(store.peek(MONTH, "acme").await.unwrap().used(), 3);
}

async fn a_reset_or_refund_before_the_first_spend_does_not_set_the_billing_day(backend: Backend) {
    let (store, soft) = (backend.store().await, MONTH.soft());
    store.reset(soft, "reset").await.unwrap();
    store.refund(soft, "refunded", 5).await.unwrap();
    for key in ["reset", "refunded"] {
        let first = store.acquire(soft.anchored(at("2029-06-15")), key, 1).await.unwrap();
        assert_eq!(first.resets_at(), Some(at("2030-01-15")), "{key}");
    }
}

async fn a_reset_that_brings_an_anchor_sets_the_billing_day_and_keeps_the_last_period(
    backend: Backend,
) {
    let store = backend.store().await;
    store.reset(MONTH.anchored(at("2029-06-15")), "new").await.unwrap();
    let first = store.acquire(MONTH.soft(), "new", 1).await.unwrap();
    assert_eq!(first.resets_at(), Some(at("2030-01-15")));

    store.acquire(MONTH, "acme", 80).await.unwrap();
    backend.clock.set(at("2030-01-10"));
    store.reset(MONTH.anchored(at("2030-01-10")), "acme").await.unwrap();
    assert_closed(&store, MONTH, &[("2030-01-01", "2030-01-10", 80)]).await;
}

async fn a_period_that_would_overlap_takes_over_the_usage(backend: Backend) {
    let store = backend.store().await;
    let [old, new] = ["2030-02-28", "2030-03-31"].map(|day| MONTH.anchored(at(day)));
    backend.clock.set(at("2030-02-28T00:00:30"));
    store.acquire(old, "acme", 1).await.unwrap();
    backend.clock.advance(MINUTE);
    store.acquire(new, "acme", 98).await.unwrap();

    backend.clock.set(at("2030-03-29"));
    assert_closed(&store, MONTH, &[]).await;
    let refused = store.acquire(new, "acme", 2).await.unwrap();
    assert_eq!((refused.allowed(), refused.resets_at()), (false, Some(at("2030-03-31"))));
    assert_eq!(store.acquire(MONTH, "acme", 1).await.unwrap().used(), 100);

    backend.clock.set(at("2030-03-31"));
    assert_eq!(store.acquire(new, "acme", 1).await.unwrap().used(), 1);
    assert_closed(&store, MONTH, &[("2030-02-28", "2030-03-31", 100)]).await;
}

async fn a_refusal_after_a_change_of_anchor_says_when_tokens_return(backend: Backend) {
    let store = backend.store().await;
    let from = |anchor| MONTH.anchored(at(anchor));
    backend.clock.set(at("2030-03-10"));
    for (key, old, new, reset) in [
        ("extended", from("2030-02-28"), from("2030-03-31"), "2030-03-31"),
        ("renewed", from("2030-03-28"), from("2030-04-20"), "2030-04-20"),
        // No spend has been served with an anchor, so the store will not carry this usage on.
        ("unbilled", MONTH, from("2030-01-15"), "2030-05-01"),
    ] {
        store.acquire(old, key, 100).await.unwrap();
        let refused = store.acquire(new, key, 1).await.unwrap();
        let wait = refused.retry_after().unwrap();
        assert_eq!((backend.clock.now() + wait, refused.resets_at()), (at(reset), Some(at(reset))));
        backend.clock.advance(wait - MINUTE);
        assert!(!store.acquire(new, key, 1).await.unwrap().allowed(), "{key}");
        backend.clock.advance(MINUTE);
        assert!(store.acquire(new, key, 1).await.unwrap().allowed(), "{key}");
    }
}

async fn one_callers_anchor_does_not_hide_anothers_usage(backend: Backend) {
    let store = backend.store().await;
    backend.clock.set(at("2030-01-21"));
    store.acquire(MONTH.anchored(at("2030-01-20")), "first", 1).await.unwrap();
    store.acquire(MONTH.anchored(at("2030-01-10")), "acme", 70).await.unwrap();
    let usage = &store.inspect("acme").await.unwrap()[0];
    assert_eq!((usage.used(), backend.clock.now() + usage.reset_after()), (70, at("2030-02-10")));
}

async fn a_soft_limit_of_zero_has_no_share_to_cross(backend: Backend) {
    let store = backend.store().await;
    let events = events(&store);
    store.acquire(MONTH.soft().with_limit(0), "acme", 5).await.unwrap();
    assert_eq!(Vec::from_iter(events.try_iter()), [(Outcome::Allowed, 5, false)]);
}

async fn an_anchor_that_moves_by_a_moment_costs_no_quota(backend: Backend) {
    let store = backend.store().await;
    let [exact, rounded] =
        ["2030-01-10T09:30:59", "2030-01-10T09:30"].map(|it| MONTH.anchored(at(it)));
    backend.clock.set(at("2030-01-20"));
    store.acquire(exact, "acme", 99).await.unwrap();
    let last = store.acquire(rounded, "acme", 1).await.unwrap();
    assert_eq!((last.used(), last.resets_at()), (100, Some(at("2030-02-10T09:30:59"))));

    for (time, start, end) in [
        ("2030-02-11", "2030-01-10T09:30:59", "2030-02-10T09:30:59"),
        ("2030-03-11", "2030-02-10T09:30:59", "2030-03-10T09:30"),
    ] {
        backend.clock.set(at(time));
        assert_eq!(store.acquire(rounded, "acme", 100).await.unwrap().used(), 100);
        let closed = store.closed_periods(MONTH, "acme").await.unwrap()[0];
        assert_eq!((closed.start(), closed.end(), closed.used()), (at(start), at(end), 100));
    }
}

async fn a_new_subscription_closes_the_period_at_its_anchor(backend: Backend) {
    let store = backend.store().await;
    for (time, anchor, cost) in [
        ("2030-01-12", "2030-01-10", 7),
        ("2030-01-21", "2030-01-20", 8),
        // The customer has made no call since it changed its plan, and the old period is over.
        ("2030-02-22", "2030-02-05", 9),
    ] {
        backend.clock.set(at(time));
        let month = MONTH.anchored(at(anchor));
        assert_eq!(store.acquire(month, "acme", cost).await.unwrap().used(), cost);
    }
    let periods = [("2030-01-20", "2030-02-05", 8), ("2030-01-10", "2030-01-20", 7)];
    assert_closed(&store, MONTH, &periods).await;
}

async fn no_other_limiter_keeps_a_period(backend: Backend) {
    let store = backend.store().await;
    store.acquire(MONTH, "acme", 5).await.unwrap();
    backend.clock.set(at("2030-02-01"));
    assert_closed(&store, MONTH.soft(), &[]).await;
    let credits = Limiter::calendar("credits", 9, Period::Lifetime).soft();
    for limiter in [credits, Limiter::sliding_window("minute", 9, MINUTE).soft()] {
        let error = store.closed_periods(limiter, "acme").await.unwrap_err();
        assert_eq!(error.kind(), StoreErrorKind::Misuse);
    }
}

async fn the_changes_in_events_add_up_to_what_was_used(backend: Backend) {
    use Outcome::*;
    let (store, month) = (backend.store().await, MONTH.soft());
    let events = events(&store);
    store.acquire(month, "acme", 9).await.unwrap();
    store.reset(month, "acme").await.unwrap();
    for (most, used) in [(500, 20), (10, 60), (5, 5)] {
        settle(&store, month, most, used).await;
    }
    store.acquire(month, "acme", 50).await.unwrap();
    store.refund(month, "acme", 5).await.unwrap();
    store.acquire(MONTH, "acme", 1).await.unwrap();
    let changes = Vec::from_iter(events.try_iter().map(|(outcome, change, _)| (outcome, change)));
    let settlements = [
        (Allowed, 500),
        (Refunded, -480),
        (Allowed, 10),
        (Settled, 50),
        (Allowed, 5),
        (Settled, 0),
    ];
    assert_eq!(changes[..2], [(Allowed, 9), (Refunded, -9)]);
    assert_eq!(changes[2..8], settlements);
    assert_eq!(changes[8..], [(Allowed, 50), (Refunded, -5), (Refused, 0)]);
    assert_eq!(store.peek(month, "acme").await.unwrap().used(), 130);
}

async fn an_estimate_crosses_no_share_and_hides_no_crossing(backend: Backend) {
    let store = backend.store().await;
    let events = events(&store);
    let crossings = || events.try_iter().filter(|&(.., crossed)| crossed).count();
    for limiter in [MONTH, Limiter::sliding_window("minute", 100, MINUTE)] {
        for _ in 0..5 {
            settle(&store, limiter, 90, 1).await;
        }
        assert_eq!(crossings(), 0);
        settle(&store, limiter, 90, 75).await;
        assert_eq!(crossings(), 1);
    }

    // Only the true costs count, whatever else is reserved meanwhile.
    store.reset(MONTH, "acme").await.unwrap();
    let first = store.reserve(MONTH, "acme", 45).await.unwrap();
    let second = store.reserve(MONTH, "acme", 34).await.unwrap();
    store.acquire(MONTH, "acme", 10).await.unwrap();
    first.settle().await.unwrap();
    assert_eq!(crossings(), 0);
    second.settle().await.unwrap();
    assert_eq!(crossings(), 1);
}

async fn a_billed_period_crosses_a_share_once(backend: Backend) {
    let (store, (tell, warnings)) = (backend.store().await, channel());
    store.on_decision(move |event| {
        if let Some(month) = event.decision().filter(|_| event.crossed(0.8)) {
            tell.send((month.used(), month.limit(), month.resets_at().unwrap())).unwrap();
        }
    });
    for time in ["2030-01-09", "2030-02-09"] {
        backend.clock.set(at(time));
        store.acquire(MONTH.soft(), "acme", 79).await.unwrap();
        for _ in 0..3 {
            store.acquire(MONTH.soft(), "acme", 2).await.unwrap();
            store.refund(MONTH, "acme", 2).await.unwrap();
        }
    }
    let expected = ["2030-02-01", "2030-03-01"].map(|end| (81, 100, at(end)));
    assert_eq!(Vec::from_iter(warnings.try_iter()), expected);
}

async fn a_decision_has_exact_times(backend: Backend) {
    let (store, start) = (backend.store().await, backend.clock.now());
    let seconds = Duration::from_secs;
    let limiters = [
        (Limiter::sliding_window("window", 9, MINUTE), Some(60), 60),
        (Limiter::token_bucket("bucket", 9, 1, MINUTE), Some(60), 4 * 60 - 10),
        (MONTH, Some(31 * 86_400), 31 * 86_400 - 10),
        (Limiter::calendar("credits", 9, Period::Lifetime), None, 0),
    ];
    for (limiter, ..) in limiters {
        assert_eq!(store.peek(limiter, "acme").await.unwrap().full_after(), Duration::ZERO);
        store.acquire(limiter, "acme", 2).await.unwrap();
    }
    backend.clock.advance(seconds(10));
    for (limiter, reset, full) in limiters {
        let decision = store.acquire(limiter, "acme", 2).await.unwrap();
        let expected = (reset.map(|after| start + seconds(after)), seconds(full));
        assert_eq!((decision.resets_at(), decision.full_after()), expected, "{limiter:?}");
    }
}

#[actix_web::test]
async fn a_full_store_forgets_closed_periods_last() {
    let clock = rl_actix::TestClock::new();
    let store = Store::memory().max_keys(200).clock(&clock).await;
    store.acquire(MONTH.soft(), "acme", 1).await.unwrap();
    clock.set(at("2030-02-01"));
    for stranger in 0..5_000 {
        store.acquire(MONTH, stranger, 100).await.unwrap();
    }
    assert_closed(&store, MONTH, &[("2030-01-01", "2030-02-01", 1)]).await;
}
