//! A replica takes over under load. [`under_load`] checks deadlines, charges and the recovery.

use std::time::Duration;

use rl_actix::Store;
use rl_test_servers::{Cluster, Redis, Sentinels, wait_until};

use crate::{common::*, load::under_load};

const DEADLINE: Duration = Duration::from_millis(250);
const CALLERS: [u32; 12] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11];

/// The store counts there, and not on a primary that has yet to learn that it was replaced.
fn wait_for_calls_on(primary: &Redis) {
    let before = primary.script_calls();
    wait_until("calls to reach the new primary", || primary.script_calls() > before + 10);
}

async fn through_sentinel(fail_over: fn(&Sentinels)) {
    let group = Sentinels::start();
    let options = Store::redis_sentinel(group.urls(), group.service_name());
    let heir = group.replica();
    under_load(options, DEADLINE, &CALLERS, |_| fail_over(&group)).await;
    assert!(heir.script_calls() > 10, "the store did not move to the new primary");
    assert_eq!(keys(heir).len(), CALLERS.len());
}

#[actix_web::test]
async fn sentinel_replaces_a_dead_primary() {
    through_sentinel(Sentinels::fail_over_by_kill).await;
}

#[actix_web::test]
async fn sentinel_replaces_a_frozen_primary() {
    through_sentinel(|group| {
        let heir = group.replica().port();
        group.primary().freeze();
        wait_until("the replica to be promoted", || group.primary().port() == heir);
    })
    .await;
}

#[actix_web::test]
async fn sentinel_is_told_to_fail_over() {
    through_sentinel(|group| {
        group.fail_over_by_command();
        wait_for_calls_on(group.primary());
    })
    .await;
}

#[actix_web::test]
async fn sentinel_fails_over_after_the_one_asked_has_frozen() {
    through_sentinel(|group| {
        group.sentinels()[0].freeze();
        group.fail_over_by_kill();
    })
    .await;
}

#[actix_web::test]
async fn counting_goes_on_while_every_sentinel_is_down() {
    let group = Sentinels::start();
    let store = patient(Store::redis_sentinel(group.urls(), group.service_name())).await;
    assert_eq!(spend(&store, "a").await, 1);
    group.sentinels().iter().for_each(Redis::kill);
    tokio::time::sleep(SECOND).await;
    assert_eq!(spend(&store, "a").await, 2);
}

#[actix_web::test]
async fn a_store_starts_while_every_sentinel_is_down() {
    let group = Sentinels::start();
    group.sentinels().iter().for_each(Redis::kill);
    let store = patient(Store::redis_sentinel(group.urls(), group.service_name())).await;
    assert_says(&within(5 * SECOND, failure(&store, "a")).await, "cannot be reached");
    group.sentinels()[2].restart();
    assert_eq!(spend_once_back(&store, "a").await, 1);
}

/// The store is given only the node that fails, so it has to use the others that it learned of.
async fn through_cluster(fail_over: fn(&Cluster, &Redis)) {
    let cluster = Cluster::with_replicas();
    let old = cluster.owner("rl:n:0");
    let heir = cluster.replica_of(old);
    let options = Store::redis_cluster([old.url()]);
    under_load(options, DEADLINE, &CALLERS, |_| fail_over(&cluster, old)).await;
    assert!(heir.script_calls() >= 10, "the store did not move to the new primary");
    assert_eq!(cluster.keys_per_primary().concat().len(), CALLERS.len());
}

#[actix_web::test]
async fn a_cluster_replaces_a_dead_primary() {
    through_cluster(|cluster, old| {
        cluster.fail_over_by_kill(old);
    })
    .await;
}

#[actix_web::test]
async fn a_cluster_replaces_a_frozen_primary() {
    through_cluster(|cluster, old| {
        old.freeze();
        wait_until("the replica to take over", || cluster.owner("rl:n:0").port() != old.port());
    })
    .await;
}

#[actix_web::test]
async fn a_cluster_is_told_to_fail_over() {
    through_cluster(|cluster, old| {
        cluster.fail_over_by_command(old);
    })
    .await;
}
