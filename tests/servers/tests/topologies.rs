//! Each topology comes up and does what its methods say.

use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use redis::{Client, Commands, Connection};
use rl_test_servers::{Cluster, Redis, Relay, Sentinels, TlsRedis};

fn connect(url: String) -> Connection {
    Client::open(url).unwrap().get_connection().unwrap()
}

#[test]
fn a_server_starts_late_freezes_restarts_and_stops() {
    let redis = Redis::not_started();
    assert!(redis.try_command::<()>(&["PING"]).is_err());
    redis.restart();
    connect(redis.unix_url()).set::<_, _, ()>("k", 1).unwrap();
    assert_eq!(redis.command::<u32>(&["GET", "k"]), 1);

    let mut connection = redis.connection();
    connection.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
    redis.freeze();
    assert!(connection.get::<_, u32>("k").unwrap_err().is_timeout());
    redis.thaw();
    assert_eq!(redis.command::<u32>(&["GET", "k"]), 1);

    redis.restart();
    assert_eq!(redis.command::<u32>(&["DBSIZE"]), 0);
    let open = TcpStream::connect(("127.0.0.1", redis.port())).unwrap();
    open.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
    redis.freeze();
    drop(redis);
    match open.peek(&mut [0]) {
        Ok(length) => assert_eq!(length, 0),
        Err(error) => assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset),
    }
}

#[test]
fn a_protected_server_reports_its_work() {
    let redis = Redis::start_with(&["--requirepass", "p@ss word"]);
    assert!(connect(redis.url()).get::<_, ()>("k").is_err());
    let sha: String = redis.command(&["SCRIPT", "LOAD", "return 1"]);
    redis.command::<()>(&["EVALSHA", &sha, "0"]);
    redis.command::<()>(&["EVAL", "return 1", "0"]);
    assert_eq!(redis.script_calls(), 2);
    assert!(redis.cpu_seconds() > 0.0);
}

#[test]
fn the_tls_port_verifies_under_both_names() {
    let redis = TlsRedis::start();
    assert!(redis.ca_pem().starts_with(b"-----BEGIN CERTIFICATE-----"));
    let output = Command::new("openssl")
        .args(["s_client", "-verify_return_error", "-connect"])
        .arg(format!("127.0.0.1:{}", redis.tls_port()))
        .args(["-verify_ip", "127.0.0.1", "-verify_hostname", "localhost", "-CAfile"])
        .arg(redis.ca_path())
        .stdin(Stdio::null())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn sentinels_fail_over_both_ways() {
    let group = Sentinels::start();
    let first = group.primary().port();
    group.fail_over_by_command();
    assert_eq!(group.replica().port(), first);
    group.fail_over_by_kill();
    assert_eq!(group.primary().port(), first);
    group.primary().command::<()>(&["SET", "k", "1"]);
}

#[test]
fn a_cluster_moves_a_slot() {
    let cluster = Cluster::start();
    let from = cluster.owner("k");
    let to = cluster.nodes().iter().find(|node| node.port() != from.port()).unwrap();
    from.command::<()>(&["SET", "k", "1"]);

    let migration = cluster.begin_migration(cluster.slot("k"), to);
    assert_eq!(migration.move_keys(), 1);
    assert_eq!(from.try_command::<()>(&["GET", "k"]).unwrap_err().code(), Some("ASK"));
    migration.finish();
    assert_eq!(cluster.owner("k").port(), to.port());
    assert_eq!(cluster.keys_per_primary().concat(), ["k"]);
}

#[test]
fn a_cluster_fails_over_both_ways() {
    let cluster = Cluster::with_replicas();
    let promoted = cluster.fail_over_by_command(&cluster.nodes()[0]);
    assert_eq!(cluster.slot_owner(0).port(), promoted.port());
    let promoted = cluster.fail_over_by_kill(cluster.owner("k"));
    assert_eq!(cluster.owner("k").port(), promoted.port());
    promoted.command::<()>(&["SET", "k", "1"]);
}

#[test]
fn a_relay_counts_redirects_and_cuts() {
    let (first, second) = (Redis::start(), Redis::start());
    let relay = Relay::start(&first);
    let mut connection = connect(relay.url());
    let before = relay.round_trips();
    redis::pipe().incr("k", 1).incr("k", 1).exec(&mut connection).unwrap();
    assert_eq!(relay.round_trips(), before + 1);

    relay.point_at(&second);
    relay.cut_next_reply();
    assert!(connection.incr::<_, _, u32>("k", 1).is_err());
    assert_eq!(first.command::<u32>(&["GET", "k"]), 3);
    assert_eq!(connect(relay.url()).incr::<_, _, u32>("k", 1).unwrap(), 1);
}
