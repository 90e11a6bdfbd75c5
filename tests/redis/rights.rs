//! The ACL rights that docs/redis.md lists are enough, and each is needed.

use rl_actix::{Store, StoreError};
use rl_test_servers::{Cluster, Redis, Sentinels};

use crate::{common::*, support::Logs};

const LOGIN: &str = "limits:secret";

/// The words of the manual's `ACL SETUSER` command.
fn documented_user() -> Vec<&'static str> {
    let mut lines = include_str!("../../docs/redis.md").lines();
    lines.find(|line| line.starts_with("ACL SETUSER limits ")).unwrap().split(' ').collect()
}

fn add_user(redis: &Redis, more: &[&str]) {
    redis.command::<()>(&[&documented_user(), more].concat());
}

/// Makes the store run each command that it has.
async fn exercise(store: &Store, redis: &Redis) -> Result<(), StoreError> {
    redis.command::<()>(&["FLUSHALL"]);
    assert!(store.acquire(FIVE, "a", 4).await?.allowed());
    assert!(store.acquire(FIVE, "a", 1).await?.allowed());
    redis.command::<()>(&["SCRIPT", "FLUSH"]);
    redis.command::<()>(&["PERSIST", "rl:s:a"]);
    assert!(!store.acquire(FIVE, "a", 1).await?.allowed());
    assert_eq!(store.peek(FIVE, "a").await?.remaining(), 0);
    Ok(())
}

#[actix_web::test]
async fn they_are_enough() {
    let redis = Redis::start();
    add_user(&redis, &[]);
    let url = with_login(&redis.url(), LOGIN);
    let pool = deadpool_redis::Config::from_url(&url).create_pool(None).unwrap();
    for options in [Store::redis(&url), Store::redis_pool(pool)] {
        exercise(&patient(options).await, &redis).await.unwrap();
        assert!(redis.command::<i64>(&["PTTL", "rl:s:a"]) > 0);
    }
}

#[actix_web::test]
async fn each_is_needed_and_the_log_names_it() {
    let redis = Redis::start();
    for right in documented_user().into_iter().filter(|word| word.starts_with('+')) {
        add_user(&redis, &[&right.replace('+', "-")]);
        let logs = Logs::capture();
        let store = patient(Store::redis(with_login(&redis.url(), LOGIN))).await;
        assert!(exercise(&store, &redis).await.is_err(), "nothing failed without {right}");
        assert_says(&logs.text(), "lacks an ACL right");
        assert_says(&logs.text(), &format!("{right} "));
    }
}

#[actix_web::test]
async fn a_cluster_needs_two_more() {
    let cluster = Cluster::start();
    cluster.nodes().iter().for_each(|node| add_user(node, &["+asking", "+cluster|slots"]));
    let store = patient(Store::redis_cluster([with_login(&cluster.urls()[0], LOGIN)])).await;
    let owner = cluster.owner("rl:s:a");
    exercise(&store, owner).await.unwrap();

    let other = cluster.nodes().iter().find(|node| node.port() != owner.port()).unwrap();
    let migration = cluster.begin_migration(cluster.slot("rl:s:a"), other);
    assert_eq!(migration.move_keys(), 1);
    other.command::<()>(&["SCRIPT", "FLUSH"]);
    assert_eq!(store.peek(FIVE, "a").await.unwrap().remaining(), 0);
    migration.finish();
}

#[actix_web::test]
async fn sentinels_and_their_primary_have_logins_of_their_own() {
    let group = Sentinels::start();
    add_user(group.primary(), &["+select"]);
    let sentinel = &group.sentinels()[0];
    let right = "+sentinel|get-master-addr-by-name";
    sentinel.command::<()>(&["ACL", "SETUSER", "finder", "on", ">other", right]);
    let primary = format!("redis://{LOGIN}@{}/2", group.service_name());
    let sentinels = [with_login(&sentinel.url(), "finder:other")];
    let store = patient(Store::redis_sentinel(sentinels, primary)).await;
    assert_eq!(spend(&store, "a").await, 1);
    assert_says(&group.primary().info("keyspace", "db2").unwrap(), "keys=1,");
    assert_says(&group.primary().command::<String>(&["CLIENT", "LIST"]), "user=limits");
}
