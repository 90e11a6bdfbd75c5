//! What the API says of one caller agrees with what that caller is told.

use rl_actix::{Caller, Key, Period};

use crate::{
    support::{Backend, on_every_store},
    *,
};

on_every_store!(
    the_wait_is_that_of_the_callers_own_limit_and_cost,
    a_plans_limit_is_stated_only_where_it_is_known,
    unblocking_leaves_the_bill_and_a_correction_changes_it,
);

const MONTH: Limiter = Limiter::calendar("month", 10, Period::Month);
const CREDITS: Limiter = Limiter::calendar("credits", 1, Period::Lifetime);

async fn row(app: &impl Served, key: impl Into<Key>, limiter: &str) -> Value {
    let usage = read(app, &format!("caller?key={}", key.into())).await["usage"].take();
    let found = usage.as_array().unwrap().iter().find(|row| row["limiter"]["name"] == limiter);
    found.cloned().unwrap_or_default()
}

fn told(row: &Value) -> Value {
    json!([row["used"], row["limit"], row["limit_from"], row["refuses"], row["retry_seconds"]])
}

async fn the_wait_is_that_of_the_callers_own_limit_and_cost(backend: Backend) {
    let (first, other) = backend.replicas().await;
    let (page, _other) = (replica(&first).await, replica(&other).await);
    let wait = async |cost| {
        other.acquire(BURST, "ann", cost).await.unwrap().retry_after().unwrap().as_secs()
    };
    for _ in 0..3 {
        other.acquire(BURST, "ann", 1).await.unwrap();
        backend.clock.advance(10 * MINUTE);
    }
    assert_eq!(told(&row(&page, "ann", "burst").await), json!([3, 3, "common", true, 1_800]));
    assert_eq!(wait(2).await, 2_400);
    eventually("the cost", async || row(&page, "ann", "burst").await["retry_seconds"] == 2_400)
        .await;

    backend.clock.advance(5 * MINUTE);
    let lower = json!({ "key": "s:ann", "limiter": "burst", "limit": 1, "seconds": 86_400 });
    make(&page, "set-limit", lower).await;
    assert_eq!(told(&row(&page, "ann", "burst").await), json!([3, 1, "temporary", true, 2_700]));
    assert_eq!(first.inspect("ann").await.unwrap()[1].reset_after(), 45 * MINUTE);
    eventually("the limit", async || limit_of(&other, "ann").await == 1).await;
    assert_eq!(wait(1).await, 2_700);

    // A new number keeps the old end. The second try stands for a reply that was lost.
    let edit = json!({ "key": "s:ann", "limiter": "burst", "limit": 9, "previous": 1 });
    for _ in 0..2 {
        make(&page, "set-limit", edit.clone()).await;
    }
    let set = row(&page, "ann", "burst").await["set_limit"].take();
    assert_eq!(set, json!({ "limit": 9, "seconds_left": 86_400 }));
    backend.clock.advance(25 * HOUR);
    assert_eq!(post(&page, "set-limit", edit.clone()).await.json()["stale"], true);
    let anew =
        json!({ "key": "s:ann", "limiter": "burst", "limit": 9, "previous": 1, "seconds": 9 });
    make(&page, "set-limit", anew).await;
}

async fn a_plans_limit_is_stated_only_where_it_is_known(backend: Backend) {
    let (first, other) = backend.replicas().await;
    let plan = |id: u64| Caller::new(("customer", id)).limit(BURST, 10 * id);
    let finding = Admin::new(&first, async |_| Ok("ann".to_owned()))
        .find_with(async move |text| Ok((text == "1").then(|| plan(1))));
    let _limits = RateLimited::new(&first, [BURST], TrustedProxies::none());
    let page = test::init_service(App::new().service(web::scope("/admin").service(finding))).await;
    let _other = replica(&other).await;
    let of = async |id: u64| told(&row(&page, ("customer", id), "burst").await);
    for id in [1, 2] {
        assert!(other.acquire_all([BURST], plan(id), 10).await.unwrap().allowed());
    }
    eventually("the plan to be noted", async || of(2).await[1].is_null()).await;
    assert_eq!(of(1).await, json!([10, 10, "app", true, 3_600]));
    assert_eq!(of(2).await, json!([10, null, null, null, null]));
    assert!(row(&page, ("customer", 2), "burst").await["reset_seconds"].is_null());
    assert_eq!(
        make(&page, "find", json!({ "text": " 1," })).await["callers"][0]["key"],
        "(s:customer,n:1)"
    );

    for _ in 0..11 {
        other.acquire_all([BURST], plan(2), 1).await.unwrap();
    }
    eventually("the refusal", async || of(2).await == json!([20, 20, "refusal", true, 3_600]))
        .await;
    // A caller that the app does not find is still found by a part of a key that the page lists.
    assert_eq!(
        make(&page, "find", json!({ "text": "2" })).await["callers"][0]["key"],
        "(s:customer,n:2)"
    );

    make(&page, "edit-limiter", json!({ "limiter": "burst", "settings": { "scale": 2 } })).await;
    assert_eq!(of(1).await, json!([10, 20, "app", false, null]));
    assert_eq!(of(2).await, json!([20, null, null, null, null]));
}

async fn unblocking_leaves_the_bill_and_a_correction_changes_it(backend: Backend) {
    const METERED: Limiter = Limiter::sliding_window("metered", 1, HOUR).soft();
    let (first, other) = backend.replicas().await;
    let (page, _other) = (replica(&first).await, replica(&other).await);
    let billed = [(MONTH.soft(), 130), (CREDITS.with_limit(50), 40), (METERED, 7)];
    for (limiter, cost) in billed.into_iter().chain([(BURST, 3)]) {
        assert!(other.acquire(limiter, "ann", cost).await.unwrap().allowed());
    }
    other.ban(ABUSE, "ann", HOUR).await.unwrap();
    eventually("the limiters", async || first.inspect("ann").await.unwrap().len() == 5).await;
    let used = async |limiter| other.peek(limiter, "ann").await.unwrap().used();

    let done = make(&page, "unblock", json!({ "key": "s:ann" })).await;
    assert_eq!(done["cleared"], json!(["abuse", "burst"]));
    assert!(other.acquire_all([BURST, ABUSE], "ann", 3).await.unwrap().allowed());
    for (limiter, cost) in billed {
        assert_eq!(used(limiter).await, cost);
    }

    let correct =
        |limiter, amount: i64| json!({ "key": "s:ann", "limiter": limiter, "amount": amount });
    assert_eq!(make(&page, "correct", correct("month", -30)).await["used"], 100);
    assert_eq!(make(&page, "correct", correct("credits", 15)).await["used"], 55);
    for (body, cause) in [
        (correct("month", -101), "has used only 100"),
        (correct("month", 0), "The amount must be"),
        (correct("burst", -1), "is no quota"),
    ] {
        let answer = post(&page, "correct", body).await;
        assert!(answer.status == 400 && answer.body.contains(cause), "{answer:?}");
    }
    assert_eq!((used(MONTH).await, used(CREDITS).await), (100, 55));

    // A correction that starts a period is billed as any spend is.
    backend.clock.advance(31 * 24 * HOUR);
    let is_listed = async || first.inspect("ann").await.unwrap().len() == 5;
    eventually("the limiters to be listed again", is_listed).await;
    assert_eq!(make(&page, "correct", correct("month", 5)).await["used"], 5);
    backend.clock.advance(28 * 24 * HOUR);
    let periods = other.closed_periods(MONTH, "ann").await.unwrap();
    assert_eq!(Vec::from_iter(periods.iter().map(|period| period.used())), [5, 100]);
}

#[actix_web::test]
async fn a_correction_is_logged_with_its_amount_and_its_result() {
    logged("");
    let store = Store::memory().await;
    let app = replica(&store).await;
    store.acquire(MONTH, "ann", 9).await.unwrap();
    let body = json!({ "key": "s:ann", "limiter": "month", "amount": -4, "reason": "ticket 812" });
    make(&app, "correct", body.clone()).await;
    let expected = format!(r#"operator="ann" change="correct" asked={body} used=5"#);
    assert!(logged("ticket 812")[0].ends_with(&expected), "{:?}", logged("ticket 812"));
}

#[actix_web::test]
async fn a_caller_can_be_opened_while_the_apps_lookup_fails() {
    let store = Store::memory().await;
    let failing = Admin::new(&store, async |_| Ok("ann".to_owned()))
        .find_with(async |_| Err(ErrorUnauthorized("the database is away")));
    let app = test::init_service(App::new().service(web::scope("/admin").service(failing))).await;
    store.acquire(BURST, 7, 2).await.unwrap();
    let caller = read(&app, "caller?key=n:7").await;
    assert!(caller["lookup_error"].as_str().unwrap().ends_with("the database is away"));
    assert_eq!(caller["usage"][0]["used"], 2);
    let search = post(&app, "find", json!({ "text": "7" })).await;
    assert_eq!((search.status, &search.json()["in_doubt"]), (500, &json!(false)));
}

#[actix_web::test]
async fn a_soft_plan_is_not_called_refused_once_settings_enforce_its_limiter() {
    let store = Store::memory().await;
    let app = replica(&store).await;
    let spend =
        async || store.acquire_all([MONTH.soft()], Caller::new("acme").soft(MONTH), 10).await;
    assert!(spend().await.unwrap().allowed());
    make(&app, "edit-limiter", json!({ "limiter": "month", "settings": { "soft": false } })).await;
    assert!(spend().await.unwrap().allowed());
    let month = row(&app, "acme", "month").await;
    assert_eq!(json!([month["used"], month["refuses"]]), json!([20, null]));
}

#[actix_web::test]
async fn a_limiter_is_not_listed_with_what_its_first_caller_had_of_its_own() {
    const RATE: Limiter = Limiter::token_bucket("rate", 60, 60, MINUTE);
    let clock = rl_actix::TestClock::new();
    let store = Store::memory().clock(&clock).await;
    let first = Caller::new("first").limit(RATE, 600).refill(RATE, 600).limit(BURST, 9);
    let first = first.soft(MONTH).anchor(MONTH, clock.now() + HOUR);
    let first = first.zone(MONTH, rl_actix::Zone::named("Asia/Tokyo").unwrap());
    clock.advance(2 * HOUR);
    store.acquire_all([RATE, MONTH, BURST], first, 1).await.unwrap();
    store.acquire_all([RATE, MONTH, BURST], "ann", 2).await.unwrap();
    let app = replica(&store).await;

    let rate = row(&app, "ann", "rate").await["limiter"].take();
    assert_eq!(
        json!([rate["limit"], rate["refill"], rate["settings"]["refill"]]),
        json!([null, 60, 60])
    );
    let month = row(&app, "ann", "month").await;
    assert_eq!(json!([month["limiter"]["soft"], month["used"]]), json!([false, 2]));
    let unused = store.inspect("bob").await.unwrap();
    let unused = unused.iter().find(|usage| usage.limiter() == "month").unwrap();
    assert_eq!(unused.reset_after(), (31 * 24 - 2) * HOUR);
    // The middleware has declared this one since.
    assert_eq!(row(&app, "ann", "burst").await["limiter"]["limit"], 3);
}
