//! A Cluster on which one shard fails, or a key moves.

use std::sync::mpsc::channel;

use actix_web::{App, get, test};
use futures_util::FutureExt;
use rl_actix::{Caller, Key, KeyBy, Limiter, Period, RateLimited, Store, rate_limited};
use rl_test_servers::{Cluster, Redis, Relay};

use crate::{
    common::*,
    support::{get, send},
};

const ORG: Limiter = Limiter::calendar("org", 1, Period::Month).fail_local();

fn cluster() -> Cluster {
    Cluster::start_with(&["--cluster-require-full-coverage", "no"])
}

fn owner<'a>(cluster: &'a Cluster, key: &Key) -> &'a Redis {
    cluster.owner(&format!("rl:{key}"))
}

/// A key that another shard holds than ann's.
fn apart_from_ann(cluster: &Cluster) -> Key {
    let ann = owner(cluster, &"ann".into()).port();
    (0..).map(Key::from).find(|key| owner(cluster, key).port() != ann).unwrap()
}

#[actix_web::test]
async fn a_refund_reaches_a_healthy_shard_while_another_is_dead_or_frozen() {
    for fail in [Redis::kill, Redis::freeze] {
        let cluster = cluster();
        let org = apart_from_ann(&cluster);
        let store = Store::redis_cluster(cluster.urls()).deadline(SECOND).await.unwrap();
        eventually(async || store.check().await.ok()).await;
        fail(owner(&cluster, &org));
        let mut served = 0;
        for _ in 0..20 {
            let spend = store.acquire_all([CREDITS, ORG], Caller::new("ann").key(ORG, org), 1);
            served += u64::from(spend.await.is_ok_and(|decision| decision.allowed()));
        }
        assert_eq!(served, 1);
        eventually(async || store.peek(CREDITS, "ann").await.ok().filter(|it| it.used() == 1))
            .await;
    }
}

#[actix_web::test]
async fn a_limiter_in_shadow_on_a_failed_shard_does_not_fail_the_route() {
    #[get("/")]
    #[rate_limited(CREDITS, key = "ann")]
    async fn paid() -> &'static str {
        "served"
    }
    for fail in [Redis::kill, Redis::freeze] {
        let cluster = cluster();
        let watched = apart_from_ann(&cluster);
        let store = Store::redis_cluster(cluster.urls()).deadline(SECOND).await.unwrap();
        eventually(async || store.check().await.ok()).await;
        let limits =
            RateLimited::new(&store, [HOURLY.shadow()], KeyBy::custom(move |_| Some(watched)));
        let app = test::init_service(App::new().wrap(limits).service(paid)).await;
        fail(owner(&cluster, &watched));
        assert_eq!(send(&app, get("/")).await.status, 200);
    }
}

#[actix_web::test]
async fn events_add_up_though_a_reset_meets_the_tokens_of_a_request_that_goes_on_to_wait() {
    const CAP: Limiter = Limiter::sliding_window("cap", 1, SECOND.saturating_mul(60)).global();
    let cluster = cluster();
    let shard = |key: &str| {
        let port = cluster.owner(&format!("rl:{key}")).port();
        cluster.nodes().iter().position(|node| node.port() == port).unwrap()
    };
    let caps = shard("global:all");
    let caller = (0..).map(Key::from).find(|key| shard(&key.to_string()) != caps).unwrap();
    let callers = shard(&caller.to_string());
    let relays = Relay::before_each_node(&cluster, std::time::Duration::ZERO);
    let store = Store::redis_cluster([relays[0].url()]).deadline(PATIENT).await.unwrap();
    let (tell, changes) = channel();
    store.on_decision(move |it| _ = (it.limiter() == "credits").then(|| tell.send(it.change())));
    let limits = RateLimited::new(&store, [CREDITS, CAP], KeyBy::custom(move |_| Some(caller)));
    let app = test::init_service(App::new().wrap(limits.max_wait(120 * SECOND))).await;
    store.peek(CAP, caller).await.unwrap();
    store.peek(CREDITS, caller).await.unwrap();

    // The request reads that both have room, and the cap is taken before it is charged.
    let calls = || cluster.nodes()[caps].script_calls();
    let before = calls();
    relays[callers].hold_replies(true);
    let race = async {
        eventually(async || (calls() > before).then_some(())).await;
        assert!(store.acquire(CAP, caller, 1).await.unwrap().allowed());
        relays[caps].hold_replies(true);
        relays[callers].hold_replies(false);
        eventually(async || store.peek(CREDITS, caller).await.ok().filter(|it| it.used() == 1))
            .await;
        store.reset(CREDITS, caller).await.unwrap();
        assert_eq!(changes.try_recv(), Ok(-1));
        relays[caps].hold_replies(false);
        eventually(async || changes.try_recv().ok()).await
    };
    tokio::select! {
        answer = send(&app, get("/")) => panic!("it should wait, and got {}", answer.status),
        change = race => assert_eq!(change, 1),
    }
}

#[actix_web::test]
async fn a_late_spend_is_undone_where_its_key_has_moved() {
    let cluster = cluster();
    let store = Store::redis_cluster(cluster.urls()).deadline(PATIENT).await.unwrap();
    store.acquire(CREDITS, "ann", 1).await.unwrap();
    let [mut first, mut second] =
        [100; 2].map(|cost| Box::pin(store.acquire(CREDITS, "ann", cost)));
    for (unread, used) in [(&mut first, 101), (&mut second, 201)] {
        assert!(unread.now_or_never().is_none());
        assert_eq!(store.peek(CREDITS, "ann").await.unwrap().used(), used);
    }
    let to = owner(&cluster, &apart_from_ann(&cluster));
    let migration = cluster.begin_migration(cluster.slot("rl:s:ann"), to);
    assert_eq!(migration.move_keys(), 1);
    drop(first);
    eventually(async || store.peek(CREDITS, "ann").await.ok().filter(|it| it.used() == 101)).await;
    migration.finish();
    drop(second);
    flushed(&store).await;
    assert_eq!(store.peek(CREDITS, "ann").await.unwrap().used(), 1);
}

#[actix_web::test]
async fn what_is_owed_to_a_dead_shard_holds_up_no_order_on_another() {
    let cluster = cluster();
    let stuck = apart_from_ann(&cluster);
    let store = Store::redis_cluster(cluster.urls()).deadline(SECOND).await.unwrap();
    eventually(async || store.check().await.ok()).await;
    store.acquire(CREDITS, "ann", 50).await.unwrap();
    let reservation = store.reserve(CREDITS, stuck, 4_000).await.unwrap();
    owner(&cluster, &stuck).kill();
    reservation.used(10);
    reservation.settle().await.unwrap_err();
    assert!(store.refund(CREDITS, "ann", 5).now_or_never().is_none());
    let refunded = eventually(async || store.refund(CREDITS, "ann", 5).await.ok()).await;
    assert_eq!(refunded.used(), 45);
}
