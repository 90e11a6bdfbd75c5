"""Clients that know only the headers get through. `/suggest` serves 10 in 2 s."""

import re
import time

from urllib3 import PoolManager, Retry

from support import Server, run


def test_curl_gets_through_on_its_first_retry(quickstart: Server) -> None:
    # Left to itself, curl would retry after 1 s, which is too soon.
    options = ["--disable", "--silent", "--noproxy", "*", "--fail", "--fail-early", "--retry", "1"]
    printed = run("curl", *options, "--dump-header", "-", f"{quickstart.url}/suggest?n=[1-25]")
    statuses = re.findall(r"HTTP/1\.1 (\d+)", printed)
    assert statuses.count("200") == 25
    assert "429" in statuses


def test_urllib3_gets_through_on_its_first_retry(quickstart: Server) -> None:
    # It raises on a second refusal, and has no back-off of its own.
    with PoolManager(retries=Retry(total=1), timeout=30) as pool:
        answers = [pool.request("GET", f"{quickstart.url}/suggest") for _ in range(25)]
    assert {answer.status for answer in answers} == {200}
    retried = [each for answer in answers if answer.retries for each in answer.retries.history]
    assert {each.status for each in retried} == {429}


def test_a_client_paced_by_the_field_is_never_refused_and_gets_its_quota(
    quickstart: Server,
) -> None:
    seconds, served = 18, 0
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        answer = quickstart.get("/suggest")
        assert answer.status == 200
        served += 1
        empty = [policy["t"] for policy in answer.policies().values() if policy["r"] == 0]
        time.sleep(max(empty, default=0))

    policy = answer.policies("RateLimit-Policy")["suggest"]
    quota = policy["q"] * seconds // policy["w"]
    print(f"served {served} of {quota}, the last wait ending {time.monotonic() - end:.2f} s late")
    assert 0.95 * quota <= served <= quota
