//! `rediss://`.

use rl_actix::Store;
use rl_test_servers::{TlsRedis, wait_until};

use crate::{common::*, support::Example};

#[actix_web::test]
async fn counts_under_its_own_roots_and_reconnects() {
    let redis = TlsRedis::start();
    let store = patient(Store::redis(redis.tls_url()).tls_roots(redis.ca_pem())).await;
    assert_eq!(spend(&store, "a").await, 1);
    assert_eq!(spend(&store_on(&redis).await, "a").await, 2);
    redis.restart();
    assert_eq!(spend_once_back(&store, "a").await, 1);
}

#[test]
fn counts_under_the_systems_roots() {
    let redis = TlsRedis::start();
    let (url, roots) = (redis.tls_url(), redis.ca_path());
    let variables = [("REDIS_URL", &*url), ("SSL_CERT_FILE", roots.to_str().unwrap())];
    let example = Example::start("quickstart", &variables);
    wait_until("a request to be served", || example.get("/").status == 200);
    assert_eq!(keys(&redis), ["rl:ip:127.0.0.1"]);
}

#[actix_web::test]
async fn refuses_a_certificate_from_another_authority() {
    let (redis, other) = (TlsRedis::start(), TlsRedis::start());
    let options = || Store::redis(redis.tls_url());
    for options in [options(), options().tls_roots(other.ca_pem())] {
        assert_says(&failure(&patient(options).await, "a").await, "certificate");
    }
    assert!(keys(&redis).is_empty());
}

#[actix_web::test]
async fn a_cluster_is_found_and_reached_over_tls() {
    let redis = TlsRedis::start_with(&["--cluster-enabled", "yes", "--tls-cluster", "yes"]);
    redis.command::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    wait_until("the node to serve", || redis.try_command::<()>(&["GET", "a"]).is_ok());
    let store = patient(Store::redis_cluster([redis.tls_url()]).tls_roots(redis.ca_pem())).await;
    assert_eq!(spend_once_back(&store, "a").await, 1);
}

#[actix_web::test]
async fn roots_that_cannot_work_are_refused() {
    let damaged = "-----BEGIN CERTIFICATE-----\n!!\n-----END CERTIFICATE-----\n";
    for (url, roots, cause) in [
        ("rediss://127.0.0.1:1", "/etc/ca.pem", "not its path"),
        ("rediss://127.0.0.1:1", damaged, "cannot be read"),
        ("redis://127.0.0.1:1", damaged, "nothing would be encrypted"),
    ] {
        assert_says(&Store::redis(url).tls_roots(roots).await.unwrap_err().to_string(), cause);
    }
}
