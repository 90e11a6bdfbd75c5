"""Calls the quickstart until it is refused, waits as told, calls again, and prints what it saw."""

import json
import sys
import time

from generated import Client
from generated.api.default import suggest
from generated.models import RateLimitProblem


def main(url: str) -> None:
    client = Client(url, raise_on_unexpected_status=True, httpx_args={"trust_env": False})
    for served in range(60):
        response = suggest.sync_detailed(client=client)
        if isinstance(problem := response.parsed, RateLimitProblem):
            waited = int(response.headers["Retry-After"])
            time.sleep(waited)
            seen = {
                "served": served,
                "status": problem.status,
                "violated": problem.violated_policies,
                "retry_after": problem.retry_after,
                "waited": waited,
                "found": suggest.sync(client=client),
            }
            print(json.dumps(seen))
            return
    sys.exit("60 requests were all served")


if __name__ == "__main__":
    main(sys.argv[1])
