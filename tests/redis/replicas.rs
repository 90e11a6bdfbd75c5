//! Several processes on one count.

use std::thread;

use rl_actix::{Limiter, Store, TestClock};
use rl_test_servers::{Redis, wait_until};

use crate::{common::*, support::Example};

const A_MINUTE: Limiter = Limiter::sliding_window("minute", 5, std::time::Duration::from_secs(60));

#[test]
fn three_processes_admit_exactly_the_limit_and_state_each_count_once() {
    let redis = Redis::start();
    let servers = [(); 3].map(|()| Example::start("quickstart", &[("REDIS_URL", &redis.url())]));
    for (server, caller) in servers.iter().zip(["192.0.2.1", "192.0.2.2", "192.0.2.3"]) {
        wait_until("both workers to connect", || {
            (0..4).all(|_| {
                server.request("GET", "/", &[("x-forwarded-for", caller)], "").status == 200
            })
        });
    }
    let answers: Vec<_> = thread::scope(|scope| {
        let clients = servers.iter().cycle().take(24).map(|server| {
            scope.spawn(move || {
                let answers = (0..10).map(|_| server.get("/"));
                Vec::from_iter(answers.map(|answer| (answer.status, answer.r("burst"))))
            })
        });
        Vec::from_iter(clients).into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    let (mut served, refused): (Vec<_>, Vec<_>) =
        answers.into_iter().partition(|&(status, _)| status == 200);
    served.sort();
    assert_eq!(served, Vec::from_iter((0..100).map(|left| (200, left))));
    assert_eq!(refused, [(429, 0); 140]);
}

/// So no difference between replicas' clocks can change an answer.
#[actix_web::test]
async fn a_call_carries_no_time_and_reads_that_of_redis() {
    let redis = Redis::start();
    let replicas = [store_on(&redis).await, store_on(&redis).await];
    for replica in &replicas {
        spend(replica, "connect").await;
    }
    let mut monitor = redis.connection();
    redis::cmd("MONITOR").exec(&mut monitor).unwrap();
    let mut served = 0;
    for replica in replicas.iter().cycle().take(10) {
        served += u32::from(replica.acquire(A_MINUTE, "a", 1).await.unwrap().allowed());
        breathe().await;
    }
    assert_eq!(served, 5);

    redis.command::<()>(&["ECHO", "the end"]);
    let lines = std::iter::repeat_with(|| {
        let line: String = redis::from_redis_value(monitor.recv_response().unwrap()).unwrap();
        line.split_once("] ").unwrap().1.to_owned()
    });
    let commands: Vec<_> = lines.take_while(|line| !line.contains("the end")).collect();
    let named = |name| Vec::from_iter(commands.iter().filter(|line| line.starts_with(name)));
    let calls = named(r#""EVALSHA""#);
    assert_eq!(calls, [calls[0]; 10]);
    assert_eq!(named(r#""TIME""#).len(), 10);
}

/// Test clocks stand for Redis's own, which steps when it is set or a replica takes over.
#[actix_web::test]
async fn clocks_a_second_apart_serve_five_and_a_step_back_frees_nothing() {
    let redis = Redis::start();
    let (behind, ahead) = (TestClock::new(), TestClock::new());
    ahead.advance(SECOND);
    let on = |clock| patient(Store::redis(redis.url()).clock(clock));
    let replicas = [on(&ahead).await, on(&behind).await];
    let serves = async || {
        let mut served = 0;
        for replica in replicas.iter().cycle().take(10) {
            served += u32::from(replica.acquire(A_MINUTE, "a", 1).await.unwrap().allowed());
        }
        served
    };
    assert_eq!(serves().await, 5);
    let spent_at = ahead.now();
    for (time, served) in
        [(spent_at - HOUR, 0), (spent_at + 59 * SECOND, 0), (spent_at + 60 * SECOND, 5)]
    {
        ahead.set(time);
        behind.set(time - SECOND);
        assert_eq!(serves().await, served);
    }
}
