//! The quickstart, run as a user runs it.

mod support;

use rl_test_servers::Redis;
use support::Example;

fn refuses_the_fifth_search(example: &Example) {
    for left in [15, 10, 5, 0] {
        let answer = example.get("/search?query=x");
        assert_eq!((answer.status, answer.r("search")), (200, left));
    }
    let refused = example.get("/search?query=x");
    assert_eq!(refused.status, 429);
    assert_eq!(refused.stated(), ["search", "burst", "daily"]);
    assert_eq!((refused.r("search"), refused.r("burst"), refused.r("daily")), (0, 96, 9_996));
    assert_eq!(
        refused.header("ratelimit-policy"),
        Some(r#""search";q=20;w=60, "burst";q=100;w=60, "daily";q=10000;w=86400"#)
    );
    assert!(refused.retry_after().unwrap() >= refused.t("search"));
    assert_eq!(refused.json()["violated-policies"], serde_json::json!(["search"]));

    assert_eq!(example.get("/suggest").r("suggest"), 9);
    for probe in ["/livez", "/readyz"] {
        let answer = example.get(probe);
        assert_eq!((answer.status, answer.stated()), (200, vec![]));
    }
}

#[test]
fn in_memory() {
    refuses_the_fifth_search(&Example::start("quickstart", &[]));
}

#[test]
fn on_redis() {
    let redis = Redis::start();
    refuses_the_fifth_search(&Example::start("quickstart", &[("REDIS_URL", &redis.url())]));
    assert_eq!(redis.command::<Vec<String>>(&["KEYS", "*"]), ["rl:ip:127.0.0.1"]);
}
