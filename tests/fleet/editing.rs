//! Limiters and rules are read whole, edited and put back, for good or for a while.

use rl_actix::Rule;

use crate::{
    support::{Backend, on_every_store},
    *,
};

on_every_store!(
    each_key_of_a_limiter_changes_for_its_own_time,
    a_rule_with_a_rate_is_tried_enforced_edited_and_removed,
    a_rule_that_another_replica_skips_is_marked,
);

const IP: &str = "192.0.2.7";

fn named(name: &str, more: Value) -> Value {
    let mut body = more;
    (body["rule_set"], body["name"]) = (json!("default"), json!(name));
    body
}

async fn each_key_of_a_limiter_changes_for_its_own_time(backend: Backend) {
    let (first, other) = backend.replicas().await;
    let (page, _other) = (replica(&first).await, replica(&other).await);
    let edit = async |settings: Value, seconds: Option<u64>| {
        let body = json!({ "limiter": "burst", "settings": settings, "seconds": seconds });
        make(&page, "edit-limiter", body).await;
    };
    let becomes = async |limit| {
        eventually(&format!("{limit}"), async || limit_of(&other, "ann").await == limit).await;
    };
    edit(json!({ "limit": 100, "on_failure": "open" }), None).await;
    edit(json!({ "limit": 40 }), Some(7_200)).await;
    edit(json!({ "scale": 0.5 }), Some(3_600)).await;
    becomes(20).await;
    let burst = read(&page, "overview").await["limiters"][1].take();
    let whole = json!({
        "algorithm": "sliding-window", "limit": 40, "window": "1h", "scale": 0.5, "shadow": false,
        "enabled": true, "hidden": false, "soft": false, "on_failure": "open",
    });
    assert_eq!(burst["settings"], whole);
    assert_eq!(burst["temporary"], json!({ "limit": 7_200, "scale": 3_600 }));

    backend.clock.advance(HOUR);
    becomes(40).await;
    make(&page, "undo-limiter", json!({ "limiter": "burst", "only_temporary": true })).await;
    becomes(100).await;
    // A change for good ends a temporary one of its key, which would hide it.
    edit(json!({ "limit": 7 }), Some(60)).await;
    edit(json!({ "limit": 8 }), None).await;
    becomes(8).await;
    make(&page, "undo-limiter", json!({ "limiter": "burst" })).await;
    becomes(3).await;
    assert_eq!(json!(first.published().await.unwrap().settings()), json!({}));
}

#[actix_web::test]
async fn a_change_that_a_clashing_declaration_would_hide_is_refused() {
    let daily = json!({ "algorithm": "calendar", "period": "day", "limit": 5 });
    let daily = settings(json!({ "limiters": { "burst": daily } }));
    for (is_published, place) in [(false, "replica's own"), (true, "the published")] {
        // It comes before the code's limiter, so nothing refuses it.
        let store = Store::memory().await;
        match is_published {
            true => drop(store.publish(daily.clone()).await.unwrap()),
            false => store.reconfigure(daily.clone()).unwrap(),
        }
        let page = replica(&store).await;
        let version = store.published().await.unwrap().version();
        let nine = json!({ "limit": 9 });
        let edit =
            |time: Option<u64>| json!({ "limiter": "burst", "settings": nine, "seconds": time });
        let shadow = json!({ "limiter": "burst", "shadow": true });
        for (route, body) in
            [("edit-limiter", edit(None)), ("edit-limiter", edit(Some(60))), ("shadow", shadow)]
        {
            let refused = post(&page, route, body).await;
            assert_eq!(refused.status, 400, "{is_published} {route}: {}", refused.body);
            let cause = format!("{place} settings, `algorithm` differs");
            assert!(refused.body.contains(&cause), "{refused:?}");
        }
        assert_eq!(store.published().await.unwrap().version(), version);

        match is_published {
            true => drop(make(&page, "undo-limiter", json!({ "limiter": "burst" })).await),
            false => store.reconfigure(Settings::new()).unwrap(),
        }
        assert_eq!(limit_of(&store, "ann").await, 3);
        make(&page, "edit-limiter", edit(None)).await;
        assert_eq!(limit_of(&store, "ann").await, 9);
    }
}

#[actix_web::test]
async fn a_limit_beside_a_key_that_does_not_fit_is_refused_and_other_keys_are_not() {
    let store = Store::memory().await;
    store.reconfigure(settings(json!({ "limiters": { "burst": { "per": "1m" } } }))).unwrap();
    let page = replica(&store).await;
    let edit = |keys| json!({ "limiter": "burst", "settings": keys });
    let refused = post(&page, "edit-limiter", edit(json!({ "limit": 9 }))).await;
    assert_eq!(refused.status, 400, "{}", refused.body);
    assert!(refused.body.contains("own settings, `per` does not apply"), "{refused:?}");
    make(&page, "edit-limiter", edit(json!({ "scale": 2 }))).await;
    assert_eq!(limit_of(&store, "ann").await, 6);

    // It may be in force on other replicas, so it can still be taken back.
    let store = Store::memory().await;
    store.publish(burst(9)).await.unwrap();
    store.reconfigure(settings(json!({ "limiters": { "burst": { "per": "1m" } } }))).unwrap();
    make(&replica(&store).await, "edit-limiter", edit(json!({ "limit": 3 }))).await;
    assert_eq!(json!(store.published().await.unwrap().settings()), json!({}));
}

#[actix_web::test]
async fn a_temporary_change_ends_on_time_while_the_store_is_down_and_seldom_asked() {
    let redis = rl_test_servers::Redis::start();
    let store = Store::redis(redis.url()).await.unwrap();
    store.follow_every(HOUR).await.unwrap();
    let app = replica(&store).await;
    let closed = json!({ "path": "/x", "action": "deny", "shadow": true });
    make(&app, "add-rule", named("x", json!({ "rule": closed }))).await;
    make(&app, "edit-rule", named("x", json!({ "rule": { "shadow": false }, "seconds": 3 }))).await;
    assert_eq!(status(&app, IP, "/x").await, 403);
    drop(redis);
    eventually("its end", async || status(&app, IP, "/x").await == 503).await;
}

async fn a_rule_with_a_rate_is_tried_enforced_edited_and_removed(backend: Backend) {
    let (first, other) = backend.replicas().await;
    other.publish(burst(100_000)).await.unwrap();
    let (page, other) = (replica(&first).await, replica(&other).await);
    let gets = async |path, expected| {
        eventually(path, async || status(&other, IP, path).await == expected).await;
    };
    let ranges = Vec::from_iter((0..300).map(|n| format!("10.{}.{}.0/24", n / 256, n % 256)));
    let rule =
        json!({ "path": ["/a"], "from": ([&ranges[..], &[IP.into()]].concat()), "shadow": true });
    let rate = json!({ "algorithm": "sliding-window", "limit": 1, "window": "1h" });
    let add = named("slow", json!({ "rule": rule, "rate": rate }));
    // The second try stands for a reply that was lost.
    for _ in 0..2 {
        assert_eq!(make(&page, "add-rule", add.clone()).await["warnings"], json!([]));
    }
    eventually("the trial", async || {
        assert_eq!(status(&other, IP, "/a").await, 200);
        read(&page, "overview").await["refusals"]["callers"][0]["by"][0]["shadow"] == true
    })
    .await;
    let seen = read(&page, "rule?rule_set=default&name=slow").await;
    assert_eq!((&seen["rule"]["from"], &seen["rule"]["spend"]), (&rule["from"], &json!(["slow"])));

    make(&page, "edit-rule", named("slow", json!({ "rule": { "shadow": false } }))).await;
    gets("/a", 429).await;
    let moved = json!({ "rule": { "path": "/b" }, "revision": seen["revision"] });
    assert_eq!(post(&page, "edit-rule", named("slow", moved)).await.json()["stale"], true);
    make(&page, "edit-rule", named("slow", json!({ "rule": { "path": "/b" }, "seconds": 60 })))
        .await;
    gets("/b", 429).await;
    gets("/a", 200).await;
    make(&page, "undo-rule", named("slow", json!({}))).await;
    gets("/a", 429).await;

    let seen = read(&page, "rule?rule_set=default&name=slow").await;
    let deny = json!({ "rule": { "path": "/c", "action": "deny" } });
    make(&page, "add-rule", named("another", deny)).await;
    for _ in 0..2 {
        make(&page, "remove-rule", named("slow", json!({ "revision": seen["revision"] }))).await;
    }
    gets("/a", 200).await;
    assert!(json!(first.published().await.unwrap().settings())["limiters"].get("slow").is_none());
}

async fn a_rule_that_another_replica_skips_is_marked(backend: Backend) {
    let (first, other) = backend.replicas().await;
    let (page, _other) = (replica(&first).await, replica(&other).await);
    let bots = json!({ "bots": { "algorithm": "calendar", "period": "day", "limit": 5 } });
    first.reconfigure(settings(json!({ "limiters": bots }))).unwrap();
    make(&page, "add-rule", named("x", json!({ "rule": { "spend": "bots" } }))).await;
    if !backend.is_shared() {
        first.reconfigure(Settings::new()).unwrap();
    }
    let cause = async || read(&page, "overview").await["rules"][0]["skipped"].to_string();
    eventually("the mark", async || cause().await.contains("no limiter is named `bots`")).await;
    make(&page, "edit-rule", named("x", json!({ "rule": { "spend": "burst" } }))).await;
    assert_eq!(cause().await, "null");
}

#[actix_web::test]
async fn a_rule_of_the_code_is_turned_off_and_comes_back() {
    let clock = rl_actix::TestClock::new();
    let store = Store::memory().clock(&clock).await;
    let limits = RateLimited::new(&store, [], TrustedProxies::none())
        .rule("a", Rule::new().path(["/a"]).deny());
    let metered = web::scope("").wrap(limits).default_service(web::to(async || "ok"));
    let app = test::init_service(App::new().service(admin(&store)).service(metered)).await;
    let off = json!({ "rule": { "enabled": false }, "until": "2030-01-01T01:00:00Z" });
    make(&app, "edit-rule", named("a", off)).await;
    assert_eq!(status(&app, IP, "/a").await, 200);
    clock.advance(HOUR);
    eventually("the rule", async || status(&app, IP, "/a").await == 403).await;

    for (enabled, expected, source) in
        [(json!(false), 200, "published"), (json!(null), 403, "code")]
    {
        make(&app, "edit-rule", named("a", json!({ "rule": { "enabled": enabled } }))).await;
        assert_eq!(status(&app, IP, "/a").await, expected);
        assert_eq!(read(&app, "overview").await["rules"][0]["source"], source);
    }
}

#[actix_web::test]
async fn a_preview_warns_and_changes_nothing() {
    let store = Store::memory().await;
    let app = replica(&store).await;
    store.acquire(Limiter::sliding_window("search", 9, HOUR), "a", 1).await.unwrap();
    for (rule, warning) in [
        (json!({ "path": "/*", "action": "deny" }), "blocks every request from everybody"),
        (json!({ "from": "0.0.0.0/0", "action": "deny" }), "which is everybody"),
        (json!({ "path": "/x", "spend": "burst" }), "already applies to the whole app"),
        (json!({ "from": "10.0.0.1", "action": "exempt" }), "still apply, such as search."),
        (json!({ "method": "PURGE", "path": "/x", "action": "deny" }), "not a usual method"),
        (json!({ "from": [], "action": "deny" }), "picks nothing"),
    ] {
        let done =
            make(&app, "add-rule", named("x", json!({ "rule": rule, "preview": true }))).await;
        assert!(done["warnings"][0].as_str().is_some_and(|it| it.contains(warning)), "{done}");
    }
    assert_eq!(store.published().await.unwrap().version(), 0);
}

#[actix_web::test]
async fn a_file_store_that_cannot_save_refuses_every_change() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::file(directory.path().join("counts")).await.unwrap();
    let app = replica(&store).await;
    drop(directory);
    assert_eq!(status(&app, IP, "/x").await, 200);
    for (route, body) in [
        ("add-rule", named("x", json!({ "rule": { "path": "/x", "action": "deny" } }))),
        ("ban", json!({ "key": "ip:192.0.2.7", "limiter": "abuse", "seconds": 60 })),
        ("unblock", json!({ "key": "ip:192.0.2.7" })),
        ("edit-limiter", json!({ "limiter": "burst", "settings": { "limit": 1 }, "seconds": 60 })),
    ] {
        let answer = post(&app, route, body).await;
        assert_eq!((answer.status, &answer.json()["in_doubt"]), (503, &json!(false)), "{route}");
    }
    assert_eq!(send(&app, get_from(IP, "/x")).await.r("burst"), 1);
}
