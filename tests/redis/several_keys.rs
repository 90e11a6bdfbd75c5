//! What a spend on several keys costs, and what trouble with one of them does to the others.

use std::{net::Ipv4Addr, time::Duration};

use actix_web::{App, test, web};
use futures_util::future::join_all;
use rl_actix::{KeyBy, Limiter, RateLimited, Store, rate_limited};
use rl_test_servers::{Cluster, Redis, Relay};

use crate::{
    common::*,
    support::{Logs, get, get_from, send},
};

const FLOOD: Limiter = Limiter::sliding_window("flood", 7, HOUR);
const CAP: Limiter = Limiter::sliding_window("cap", 40, HOUR).global();

fn caller(number: u8) -> String {
    Ipv4Addr::new(192, 0, 2, number).to_string()
}

#[actix_web::test]
async fn on_one_redis_they_are_one_call_which_other_spends_share() {
    let redis = Redis::start();
    let relay = Relay::start(&redis);
    let store = patient(Store::redis(relay.url())).await;
    let app = app(limits(&store, [FIVE, PLENTY, CAP]).flood(FLOOD)).await;
    spend(&store, "connect").await;
    let cost = || (redis.script_calls(), relay.round_trips());

    // Served, refused by a limiter, refused by flood.
    for status in [200, 200, 200, 200, 200, 429, 429, 429] {
        let (calls, trips) = cost();
        assert_eq!(send(&app, get_from(&caller(0), "/")).await.status, status);
        assert_eq!(cost(), (calls + 1, trips + 1));
    }

    let (calls, trips) = cost();
    let requests = join_all((1..=30).map(|number| send(&app, get_from(&caller(number), "/"))));
    let (answers, counts) = tokio::join!(requests, join_all((0..9).map(|key| spend(&store, key))));
    assert_eq!(cost(), (calls + 1, trips + 1));
    assert!(answers.iter().map(|answer| answer.r("cap")).eq((5..35).rev()));
    assert_eq!(counts, [1; 9]);
}

#[rate_limited(five, key = "a")]
#[rate_limited(five, key = "b")]
#[rate_limited(five, key = "c")]
#[rate_limited(five, key = "d")]
async fn four_keys() -> &'static str {
    "served"
}

#[actix_web::test]
async fn on_a_cluster_each_node_is_asked_twice_if_all_have_room_and_once_if_not() {
    let cluster = Cluster::start();
    let relays = Relay::before_each_node(&cluster, Duration::from_millis(20));
    let store = patient(Store::redis_cluster([relays[0].url()])).await;
    let app = App::new().wrap(limits(&store, [])).default_service(web::to(four_keys));
    let app = test::init_service(app).await;
    assert_eq!(send(&app, get("/")).await.status, 200);

    let calls = || cluster.nodes().iter().map(Redis::script_calls).sum::<u64>();
    for (status, rounds) in [(200, 2), (200, 2), (200, 2), (200, 2), (429, 1), (429, 1)] {
        let before = calls();
        relays.iter().for_each(|relay| relay.hold_replies(true));
        let all_are_read_before_any_reply = async {
            while calls() < before + 4 {
                breathe().await;
            }
            relays.iter().for_each(|relay| relay.hold_replies(false));
        };
        let both = async { tokio::join!(send(&app, get("/")), all_are_read_before_any_reply) };
        let (answer, ()) = within(10 * SECOND, both).await;
        assert_eq!((answer.status, calls() - before), (status, 4 * rounds));
    }
}

#[actix_web::test]
async fn a_lost_shard_fails_only_its_own_charges() {
    let cluster = Cluster::start();
    let lost = cluster.owner("rl:global:all");
    let is_spared = |n: &u32| cluster.owner(&format!("rl:n:{n}")).port() != lost.port();
    let mut spared = (0..).filter(is_spared);
    let callers = [(); 2].map(|()| spared.next().unwrap());
    for (caller, lose) in callers.into_iter().zip([Redis::freeze, Redis::kill]) {
        let store = Store::redis_cluster(cluster.urls()).deadline(2 * SECOND).await.unwrap();
        spend(&store, caller).await;
        lose(lost);
        let who = KeyBy::custom(move |_| Some(caller.into()));
        let lenient = app(RateLimited::new(&store, [CAP.fail_open(), FIVE], who.clone())).await;
        let strict = app(RateLimited::new(&store, [CAP, FIVE], who)).await;
        // The first does not know yet that the shard is lost.
        assert_eq!(send(&strict, get("/")).await.status, 503);
        for left in [4, 3] {
            let answer = send(&lenient, get("/")).await;
            assert_eq!((answer.status, answer.r("five")), (200, left));
            assert_eq!(send(&strict, get("/")).await.status, 503);
        }
        assert_eq!(store.peek(FIVE, caller).await.unwrap().remaining(), 3, "a 503 spends nothing");
    }
}

#[actix_web::test]
async fn flood_refuses_though_the_shard_of_a_ban_is_lost() {
    let cluster = Cluster::start();
    let spared = cluster.owner("rl:global:all").port();
    let shard_of = |caller: u32| cluster.owner(&format!("rl:n:{caller}"));
    let caller = (0..).find(|&caller| shard_of(caller).port() != spared).unwrap();
    let store = Store::redis_cluster(cluster.urls()).deadline(2 * SECOND).await.unwrap();
    let who = KeyBy::custom(move |_| Some(caller.into()));
    let limits = RateLimited::new(&store, [Limiter::ban("abuse", 9, HOUR, HOUR)], who);
    let app = app(limits.flood(Limiter::sliding_window("flood", 1, HOUR).global())).await;
    assert_eq!(send(&app, get("/")).await.status, 200);

    shard_of(caller).kill();
    assert_eq!(send(&app, get("/")).await.status, 429);
}

#[actix_web::test]
async fn one_callers_bad_data_fails_nobody_else_under_the_same_cap() {
    let (redis, _logs) = (Redis::start(), Logs::capture());
    let store = store_on(&redis).await;
    store.acquire(FIVE, "sound", 1).await.unwrap();
    let app = app(limits(&store, [FIVE, CAP])).await;
    let sound: Vec<u8> = redis.command(&["GET", "rl:s:sound"]);
    // The script lets these pass: tokens in older slots that are not there, with room or without.
    let [mut roomy, mut full] = [sound.clone(), sound];
    (roomy[19], roomy[24], full[19], full[24]) = (2, 1, 9, 1);

    let name = format!("rl:ip:{}", caller(2));
    // Some damage passes the script's read, so that spend holds the cap's token until its refund.
    let damages: [(&str, &[u8], u64); 4] =
        [("SET", b"17", 0), ("RPUSH", b"an item", 1), ("SET", &full, 0), ("SET", &roomy, 1)];
    for (command, value, held) in damages {
        redis.command::<()>(&["FLUSHALL"]);
        redis::cmd(command).arg(&name).arg(value).exec(&mut redis.connection()).unwrap();
        let requests = (1..=3).map(|number| send(&app, get_from(&caller(number), "/")));
        let answers = join_all(requests).await;
        assert!(answers.iter().map(|answer| answer.status).eq([200, 503, 200]), "{answers:?}");
        store.flush().await.unwrap();
        let left = store.peek(CAP, "anyone").await.unwrap().remaining();
        assert_eq!([answers[0].r("cap"), answers[2].r("cap"), left], [39, 38 - held, 38]);
    }
}
