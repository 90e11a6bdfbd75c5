use std::{
    io::{BufRead, BufReader, Write},
    net::TcpStream,
};

use rl_test_servers::wait_until;
use serde_json::json;

use crate::{
    on_both_stores,
    support::{Answer, Example},
};

fn target(most: u64, words: usize) -> String {
    format!("/complete?max_tokens={most}&prompt={}", "word+".repeat(words))
}

fn complete(example: &Example, caller: &str, most: u64, words: usize) -> Answer {
    example.request("GET", &target(most, words), &[("x-forwarded-for", caller)], "")
}

/// A cost above the limit is refused and spends nothing, so its answer just shows the count.
fn tokens_left(example: &Example, caller: &str) -> u64 {
    let refused = complete(example, caller, u64::MAX, 1);
    assert_eq!((refused.status, refused.retry_after()), (429, None));
    refused.r("tokens")
}

/// Reserves a whole minute's tokens, and returns once three have arrived.
fn begin(example: &Example, caller: &str) -> impl BufRead + use<> {
    let mut socket = TcpStream::connect(("127.0.0.1", example.port)).unwrap();
    let target = target(200, 200);
    write!(socket, "GET {target} HTTP/1.1\r\nhost: x\r\nx-forwarded-for: {caller}\r\n\r\n")
        .unwrap();
    let mut stream = BufReader::new(socket);
    let lines = (&mut stream).lines().map(Result::unwrap);
    let lines = lines.inspect(|line| assert!(!line.starts_with("HTTP") || line.contains("200")));
    assert_eq!(lines.filter(|line| line == "word").take(3).count(), 3);
    stream
}

#[test]
fn an_answer_is_charged_for_what_it_produced() {
    on_both_stores("streaming", |example| {
        let answer = complete(example, "192.0.2.1", 100, 3);
        assert_eq!((answer.status, answer.body.matches("word\n").count()), (200, 3));
        assert_eq!(["requests", "tokens", "upstream"].map(|name| answer.r(name)), [19, 100, 400]);
        wait_until("the settlement", || tokens_left(example, "192.0.2.1") == 197);

        let cut_short = complete(example, "192.0.2.1", 2, 9);
        assert_eq!(cut_short.body.matches("word\n").count(), 2);
        assert_eq!((cut_short.r("requests"), cut_short.r("tokens")), (18, 195));
        assert_eq!(cut_short.r("upstream"), 495);
    });
}

#[test]
fn a_client_that_hangs_up_pays_for_what_was_sent() {
    on_both_stores("streaming", |example| {
        drop(begin(example, "192.0.2.1"));
        wait_until("the settlement", || tokens_left(example, "192.0.2.1") > 0);
        let charged = 200 - tokens_left(example, "192.0.2.1");
        assert!((3..200).contains(&charged), "{charged}");
        assert_eq!(complete(example, "192.0.2.2", 1, 1).r("upstream"), 500 - charged - 1);
    });
}

#[test]
fn a_caller_that_the_cap_refuses_loses_nothing() {
    on_both_stores("streaming", |example| {
        let _under_way = [begin(example, "192.0.2.1"), begin(example, "192.0.2.2")];
        let refused = complete(example, "192.0.2.3", 101, 1);
        assert_eq!(refused.json()["violated-policies"], json!(["upstream"]));
        assert_eq!((refused.r("requests"), refused.r("upstream")), (20, 100));
        wait_until("the refund", || tokens_left(example, "192.0.2.3") == 200);
        assert_eq!(complete(example, "192.0.2.3", 100, 1).status, 200);
    });
}
