//! The `orders` example, run as a user runs it, behind a proxy on 127.0.0.1.

mod support;

use rl_test_servers::Redis;
use serde_json::json;
use support::{Answer, Example};

const ORIGIN: &str = "https://shop.example";

/// A script on the allowed origin.
struct Client<'a> {
    example: &'a Example,
    token: &'a str,
    address: &'a str,
}

impl<'a> Client<'a> {
    fn acme(example: &'a Example) -> Self {
        Self { example, token: "acme-token", address: "192.0.2.1" }
    }

    fn globex(example: &'a Example) -> Self {
        Self { token: "globex-token", ..Self::acme(example) }
    }

    fn send(&self, method: &str, path: &str, body: &str) -> Answer {
        let headers = [
            ("authorization", &*format!("Bearer {}", self.token)),
            ("content-type", "application/json"),
            ("origin", ORIGIN),
            ("x-forwarded-for", self.address),
        ];
        self.example.request(method, path, &headers, body)
    }

    fn get(&self, path: &str) -> Answer {
        self.send("GET", path, "")
    }

    fn order(&self) -> Answer {
        self.send("POST", "/v1/orders", r#"{"product":"anvil","quantity":2}"#)
    }

    fn orders_placed(&self, tries: usize) -> usize {
        (0..tries).filter(|_| self.order().status == 201).count()
    }
}

fn in_memory() -> Example {
    Example::start("orders", &[])
}

/// The status, then what is left to the tenant and to the address.
fn left(answer: &Answer) -> (u16, u64, u64) {
    (answer.status, answer.r("tenant"), answer.r("address"))
}

#[track_caller]
fn assert_refused_in_the_apps_format(answer: &Answer) {
    assert_eq!((answer.status, answer.header("content-type")), (429, Some("application/json")));
    let message = format!("Too many requests. Try again in {} s.", answer.retry_after().unwrap());
    assert_eq!(answer.json(), json!({ "code": "rate_limited", "message": message }));
    assert_eq!(answer.header("cache-control"), Some("no-store"));
    assert_eq!(answer.header("access-control-allow-origin"), Some(ORIGIN));
    let exposed: Vec<_> =
        answer.header("access-control-expose-headers").unwrap().split(", ").collect();
    for name in ["ratelimit", "ratelimit-policy", "retry-after"] {
        assert!(exposed.contains(&name), "{name} is not in {exposed:?}");
    }
}

#[test]
fn a_tenant_sees_only_its_own_orders() {
    let example = in_memory();
    let placed = Client::acme(&example).order();
    assert_eq!(left(&placed), (201, 29, 49));
    assert_eq!(placed.stated(), ["tenant", "address"]);
    let location = placed.header("location").unwrap();
    assert_eq!(Client::acme(&example).get(location).json()["product"], "anvil");
    // A handler's own 404 is an admitted request, so it stays spent.
    let missing = Client::globex(&example).get(location);
    assert_eq!(left(&missing), (404, 29, 47));
    assert_eq!(missing.json()["code"], "not_found");
}

#[test]
fn a_tenants_budget_follows_it_and_its_refusals_cost_the_address_nothing() {
    let example = in_memory();
    let acme = Client::acme(&example);
    assert_eq!(acme.orders_placed(35), 30);
    let refused = acme.order();
    assert_refused_in_the_apps_format(&refused);
    assert_eq!(left(&refused), (429, 0, 20));
    assert_eq!(left(&Client { address: "192.0.2.2", ..acme }.order()), (429, 0, 50));
    assert_eq!(left(&Client::globex(&example).order()), (201, 29, 19));
}

#[test]
fn an_address_is_limited_across_tenants() {
    let example = in_memory();
    let globex = Client::globex(&example);
    assert_eq!(Client::acme(&example).orders_placed(30) + globex.orders_placed(30), 50);
    let refused = globex.order();
    assert_refused_in_the_apps_format(&refused);
    assert_eq!(refused.stated(), ["address"]);
    assert_eq!(left(&Client { address: "192.0.2.2", ..globex }.order()), (201, 9, 49));
}

#[test]
fn requests_that_are_not_admitted_spend_no_budget() {
    let example = in_memory();
    let acme = Client::acme(&example);
    let stranger = Client { token: "guess", ..acme }.order();
    assert_eq!((stranger.status, stranger.stated()), (401, vec!["address"]));
    assert_eq!(stranger.header("www-authenticate"), Some("Bearer"));
    assert_eq!(stranger.json()["code"], "unauthorized");
    let no_token = example.request("GET", "/v1/report", &[("x-forwarded-for", acme.address)], "");
    assert_eq!((no_token.status, no_token.r("address")), (401, 50));
    assert_eq!(left(&acme.get("/v1/nowhere")), (404, 30, 50));
    assert_eq!(left(&acme.send("DELETE", "/v1/report", "")), (404, 30, 50));
    assert_eq!(acme.get("/nowhere").json()["code"], "not_found");
    assert_eq!(left(&acme.order()), (201, 29, 49));
    assert!(!example.output().contains("WARN"), "{}", example.output());
}

#[test]
fn flood_ends_guessing_but_not_probes_or_preflights() {
    let example = in_memory();
    let guesser = Client { token: "guess", ..Client::acme(&example) };
    let asking = [
        ("origin", ORIGIN),
        ("access-control-request-method", "POST"),
        ("x-forwarded-for", guesser.address),
    ];
    let preflight = || example.request("OPTIONS", "/v1/orders", &asking, "").status;
    assert_eq!(preflight(), 200);
    assert_eq!((0..205).filter(|_| guesser.order().status == 401).count(), 200);
    let refused = guesser.order();
    assert_refused_in_the_apps_format(&refused);
    assert_eq!(refused.stated(), ["flood"]);
    assert_eq!((guesser.get("/livez").status, preflight()), (200, 200));
}

#[test]
fn a_cached_report_is_metered_but_skips_the_routes_cost() {
    let example = in_memory();
    let acme = Client::acme(&example);
    acme.order();
    for at_least in 1..=4 {
        let made = acme.get(&format!("/v1/report?at_least={at_least}"));
        assert_eq!((made.status, made.r("reports")), (200, 20 - 5 * at_least));
    }
    let refused = acme.get("/v1/report?at_least=5");
    assert_refused_in_the_apps_format(&refused);
    assert_eq!(refused.stated(), ["reports", "tenant", "address"]);
    assert_eq!(left(&refused), (429, 25, 45));

    let hit = acme.get("/v1/report?at_least=1");
    assert_eq!((left(&hit), hit.stated()), ((200, 24, 44), vec!["tenant", "address"]));
    assert_eq!(hit.json(), json!({ "anvil": 2 }));
    let other = Client::globex(&example).get("/v1/report?at_least=1");
    assert_eq!((other.json(), other.r("reports")), (json!({}), 15));
}

#[test]
fn bad_input_is_named_in_the_apps_format() {
    let example = in_memory();
    let acme = Client::acme(&example);
    for (answer, cause) in [
        (acme.send("POST", "/v1/orders", r#"{"product":"anvil"}"#), "quantity"),
        (acme.get("/v1/orders/first"), "first"),
        (acme.get("/v1/report?at_least=many"), "invalid digit"),
    ] {
        assert_eq!((answer.status, &answer.json()["code"]), (400, &json!("invalid")));
        assert!(answer.body.contains(cause), "{}", answer.body);
    }
}

#[test]
fn replicas_share_a_budget_and_count_alone_without_redis() {
    let redis = Redis::start();
    let replicas = [(); 2].map(|()| Example::start("orders", &[("REDIS_URL", &redis.url())]));
    let clients = replicas.each_ref().map(Client::acme);
    assert_eq!(clients.each_ref().map(|client| client.orders_placed(20)), [20, 10]);

    redis.kill();
    for client in &clients {
        assert_eq!(client.orders_placed(35), 30);
        assert_refused_in_the_apps_format(&client.order());
        assert!(client.example.output().contains("Redis"), "{}", client.example.output());
    }
}
