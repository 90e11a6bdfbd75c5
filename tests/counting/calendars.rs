//! Quotas that match an invoice: anchors, zones, weeks, credits and soft limits.

use std::time::{Duration, SystemTime};

use actix_web::Result;
use futures_util::future::join_all;
use jiff::{Span, Timestamp, ZonedDateTime, civil::date, tz::TimeZone};
use rl_actix::{
    Caller, KeyBy, Limiter, Meter, Outcome, Period, RateLimited, Store, Zone, rate_limited,
};

use crate::{
    harness::*,
    support::{Backend, on_every_store},
};

on_every_store!(
    a_billing_day_of_the_31st_comes_back_after_february,
    a_period_keeps_its_usage_unless_a_new_subscription_has_begun,
    a_day_follows_the_zones_clocks,
    a_second_cost_on_one_bucket_goes_by_the_zone_of_the_first,
    boundaries_agree_with_jiff,
    a_soft_limit_serves_all_and_each_share_is_crossed_once,
    a_settlement_can_cross_a_share,
    credits_last_and_a_top_up_is_a_higher_limit,
    a_refund_gives_back_no_more_than_was_used,
);

const MONTH: Limiter = Limiter::calendar("month", 100, Period::Month);
const CREDITS: Limiter = Limiter::calendar("credits", 1, Period::Lifetime);

fn at(time: &str) -> SystemTime {
    time.parse::<Timestamp>().unwrap().try_into().unwrap()
}

/// Spends one token at `time`. Returns how many are then used, and when the period ends.
async fn spend_at(backend: &Backend, store: &Store, limiter: Limiter, time: &str) -> (u64, String) {
    backend.clock.set(at(time));
    let decision = store.acquire(limiter, "acme", 1).await.unwrap();
    let end = Timestamp::try_from(at(time) + decision.reset_after()).unwrap();
    (decision.used(), end.strftime("%FT%RZ").to_string())
}

async fn a_billing_day_of_the_31st_comes_back_after_february(backend: Backend) {
    let (store, month) = (backend.store().await, MONTH.anchored(at("2031-01-31T10:00Z")));
    for (time, used, end) in [
        ("2031-01-31T10:00Z", 1, "2031-02-28T10:00Z"),
        ("2031-02-28T09:59:59Z", 2, "2031-02-28T10:00Z"),
        ("2031-02-28T10:00Z", 1, "2031-03-31T10:00Z"),
        ("2032-02-01T00:00Z", 1, "2032-02-29T10:00Z"),
        ("2032-02-29T10:00Z", 1, "2032-03-31T10:00Z"),
    ] {
        assert_eq!(spend_at(&backend, &store, month, time).await, (used, end.into()), "{time}");
    }
}

async fn a_period_keeps_its_usage_unless_a_new_subscription_has_begun(backend: Backend) {
    let (store, from) = (backend.store().await, |anchor| MONTH.anchored(at(anchor)));
    let tokyo = MONTH.in_zone(Zone::named("asia/tokyo").unwrap());
    let upgraded = from("2030-03-20T00:00Z");
    for (limiter, time, used, end) in [
        (from("2030-01-10T00:00Z"), "2030-03-15T00:00Z", 1, "2030-04-10T00:00Z"),
        (MONTH, "2030-03-16T00:00Z", 2, "2030-04-10T00:00Z"),
        (tokyo, "2030-03-17T00:00Z", 3, "2030-04-10T00:00Z"),
        (from("2029-06-18T00:00Z"), "2030-03-19T00:00Z", 4, "2030-04-18T00:00Z"),
        (upgraded, "2030-03-19T12:00Z", 5, "2030-03-20T00:00Z"),
        (upgraded, "2030-03-21T00:00Z", 1, "2030-04-20T00:00Z"),
        // A replica that still has the old anchor in a cache tells of the reset under that one.
        (from("2030-01-10T00:00Z"), "2030-04-11T00:00Z", 2, "2030-05-10T00:00Z"),
    ] {
        assert_eq!(spend_at(&backend, &store, limiter, time).await, (used, end.into()), "{time}");
    }
    assert_eq!(store.peek(from("2030-04-01T00:00Z"), "acme").await.unwrap().used(), 0);
    assert_eq!(store.peek(MONTH, "acme").await.unwrap().used(), 2);
}

async fn a_day_follows_the_zones_clocks(backend: Backend) {
    const DAILY: Limiter = Limiter::calendar("daily", 9, Period::Day);
    let who = KeyBy::caller(async |req| {
        Ok(Caller::new(req.path()).zone(DAILY, Zone::named(&req.path()[1..]).unwrap()))
    });
    let site = site(RateLimited::new(&backend.store().await, [DAILY], who), |_| {}).await;
    for (zone, start, hours) in [
        ("/America/New_York", "2030-03-10T00:00-05:00", 23),
        // Its clocks go from 23:59 to 01:00.
        ("/America/Santiago", "2030-09-07T00:00-04:00", 24),
        ("/America/Santiago", "2030-09-08T01:00-03:00", 23),
        ("/America/New_York", "2030-11-03T00:00-04:00", 25),
    ] {
        backend.clock.set(at(start));
        let answer = site.get(zone).await;
        assert_eq!((answer.r("daily"), answer.t("daily")), (8, hours * 3_600), "{start}");
    }
    let error = Zone::named("Mars/Olympus").unwrap_err().to_string();
    assert!(error.starts_with(r#""Mars/Olympus" is no time zone"#), "{error}");
}

async fn a_second_cost_on_one_bucket_goes_by_the_zone_of_the_first(backend: Backend) {
    // No database has this zone, so it cannot be looked up by its id.
    static EAST: TimeZone = TimeZone::fixed(jiff::tz::offset(9));
    let store = backend.store().await;
    backend.clock.set(at("2030-03-15T00:00Z"));
    let old = MONTH.anchored(at("2029-06-20T00:00Z")).in_zone(Zone::of(&EAST));
    // This is the first of a month in that zone, and the last of one in UTC.
    let new = MONTH.anchored(at("2030-02-28T20:00Z"));
    let who = KeyBy::caller(async |_| Ok(Caller::new("acme")));
    let site = site(RateLimited::new(&store, [old, new], who), |_| {}).await;
    assert_eq!(site.get("/").await.status, 200);
    let open = store.peek(new.in_zone(Zone::of(&EAST)), "acme").await.unwrap();
    assert_eq!((open.used(), open.resets_at()), (1, Some(at("2030-03-31T20:00Z"))));
}

/// jiff's own arithmetic: the first boundary after `now`, each a number of periods from `origin`.
fn next_boundary(origin: &ZonedDateTime, period: Period, now: Timestamp) -> Timestamp {
    let (unit, longest_in_days) = match period {
        Period::Day => (Span::new().days(1), 1),
        Period::Week => (Span::new().weeks(1), 7),
        _ => (Span::new().months(1), 31),
    };
    let days = now.duration_since(origin.timestamp()).as_hours() / 24;
    let early = (days / longest_in_days).min(days / (longest_in_days - 3).max(1)) - 3;
    (early..).map(|steps| (origin + unit * steps).timestamp()).find(|it| *it > now).unwrap()
}

async fn boundaries_agree_with_jiff(backend: Backend) {
    const ZONES: [&str; 8] = [
        "UTC",
        "America/New_York",
        "America/Santiago",
        "Australia/Lord_Howe",
        "Asia/Kathmandu",
        "Pacific/Apia",
        "Europe/Dublin",
        "Africa/Casablanca",
    ];
    let (store, mut random) = (backend.store().await, fastrand::Rng::with_seed(15));
    // On a quarter of an hour, so that many fall in a gap or a fold of the clocks.
    let any_time = |random: &mut fastrand::Rng, years: std::ops::Range<i64>| {
        let quarters = random.i64((years.start - 1970) * 35_064..(years.end - 1970) * 35_064);
        Timestamp::from_second(quarters * 900).unwrap()
    };
    for caller in 0..600 {
        let period = [Period::Day, Period::Week, Period::Month][caller % 3];
        let (mut limiter, mut zone) =
            (Limiter::calendar(["d", "w", "m"][caller % 3], 9, period), TimeZone::UTC);
        if let Some(name) = ZONES.get(random.usize(..ZONES.len() + 2)) {
            (limiter, zone) =
                (limiter.in_zone(Zone::named(name).unwrap()), TimeZone::get(name).unwrap());
        }
        // It was a Monday.
        let mut origin = date(2001, 1, 1).to_zoned_datetime(zone.clone()).unwrap();
        if random.u8(..4) > 0 {
            origin = any_time(&mut random, 1965..2060).to_zoned_datetime(zone);
            limiter = limiter.anchored(origin.timestamp().try_into().unwrap());
        }
        let mut now = any_time(&mut random, 2005..2055);
        for _ in 0..2 {
            backend.clock.set(now.try_into().unwrap());
            let told = store.acquire(limiter, caller, 1).await.unwrap();
            let end = next_boundary(&origin, period, now);
            assert_eq!(
                (told.used(), now + told.reset_after()),
                (1, end),
                "{now}, {period:?} from {origin}"
            );
            now = end;
        }
    }
}

async fn a_soft_limit_serves_all_and_each_share_is_crossed_once(backend: Backend) {
    let (stores, (tell, crossings)) = (backend.replicas().await, std::sync::mpsc::channel());
    let stores = [stores.0, stores.1];
    for (replica, store) in ["first", "second"].into_iter().zip(&stores) {
        let tell = tell.clone();
        // In memory the two replicas are one store, with both observers.
        store.on_decision(move |event| {
            for share in [0.07, 0.8, 1.0, 1.5].into_iter().filter(|&it| event.crossed(it)) {
                _ = event.rule_set().eq(replica).then(|| tell.send(share));
            }
        });
    }
    let first = site(by_address(&stores[0], [MONTH.soft()]).name("first"), |_| {}).await;
    let second = site(by_address(&stores[1], [MONTH.soft()]).name("second"), |_| {}).await;
    let requests = (0..65).map(async |_| tokio::join!(first.get("/"), second.get("/")).into());
    let answers: Vec<[_; 2]> = join_all(requests).await;
    assert_eq!(count_served(answers.as_flattened()), 130);
    let quota = stores[0].peek(MONTH.soft(), CALLER).await.unwrap();
    assert_eq!((quota.used(), quota.remaining(), quota.allowed()), (130, 0, true));
    let mut crossings = Vec::from_iter(crossings.try_iter());
    crossings.sort_by(f64::total_cmp);
    assert_eq!(crossings, [0.07, 0.8, 1.0]);
    assert!(stores[0].acquire(MONTH.soft(), "large", 5_000).await.unwrap().allowed());
    let absurd = stores[0].acquire(MONTH.soft(), "large", u64::MAX).await.unwrap();
    assert_eq!((absurd.allowed(), absurd.used(), absurd.retry_after()), (false, 5_000, None));
}

async fn a_settlement_can_cross_a_share(backend: Backend) {
    let (store, (tell, events)) = (backend.store().await, std::sync::mpsc::channel());
    store.on_decision(move |event| {
        _ = tell.send((event.outcome(), event.cost(), event.crossed(0.8)))
    });
    let reservation = store.reserve(MONTH, "acme", 79).await.unwrap();
    reservation.used(85);
    reservation.settle().await.unwrap();
    store.acquire(MONTH, "acme", 90).await.unwrap();
    assert_eq!(
        Vec::from_iter(events.try_iter()),
        [(Outcome::Allowed, 79, false), (Outcome::Settled, 6, true), (Outcome::Refused, 90, false)]
    );
}

/// Its cost is above the declared limit, which only a caller who has bought nothing has.
#[rate_limited(credits, cost = 50)]
async fn render(meter: Meter) -> Result<String> {
    Ok(meter.peek(CREDITS).await?.used().to_string())
}

async fn credits_last_and_a_top_up_is_a_higher_limit(backend: Backend) {
    let store = backend.store().await;
    let who = KeyBy::caller(async |req| {
        let caller = Caller::new("acme").anchor(CREDITS, at("2031-01-01T00:00Z"));
        Ok(req.path()[1..].parse().into_iter().fold(caller, |it, bought| it.limit(CREDITS, bought)))
    });
    let site = site_of(RateLimited::new(&store, [], who), render).await;
    assert_eq!(site.served("/nothing", 1).await + site.served("/100", 3).await, 2);
    backend.clock.advance(Duration::from_secs(2 * 366 * 86_400));
    let refused = site.get("/100").await;
    assert_eq!((refused.status, refused.retry_after()), (429, None));
    assert_eq!(refused.header("ratelimit"), Some(r#""credits";r=0"#));
    assert_eq!(left(&store, CREDITS.with_limit(150), "acme").await, 50);
    assert_eq!(site.get("/150").await.body, "150");
}

async fn a_refund_gives_back_no_more_than_was_used(backend: Backend) {
    let store = backend.store().await;
    for limiter in [MONTH, CREDITS.with_limit(100)] {
        assert_eq!(store.refund(limiter, "acme", 5).await.unwrap().remaining(), 100);
        store.acquire(limiter, "acme", 30).await.unwrap();
        for (tokens, used) in [(0, 30), (10, 20), (u64::MAX, 0)] {
            assert_eq!(store.refund(limiter, "acme", tokens).await.unwrap().used(), used);
        }
    }
}
