// Calls the quickstart until it is refused, waits as told, calls again, and prints what it saw.

import { setTimeout as sleep } from "node:timers/promises";

import createClient from "openapi-fetch";

import type { paths } from "./schema.js";

const client = createClient<paths>({ baseUrl: process.argv[2] });

async function untilRefused() {
  for (let served = 0; served < 60; served++) {
    const { error, response } = await client.GET("/suggest");
    if (error) return { served, problem: error, response };
  }
  throw new Error("60 requests were all served");
}

const { served, problem, response } = await untilRefused();
const status: number = problem.status;
const violated: string[] | undefined = problem["violated-policies"];
const retryAfter: number | undefined = problem.retry_after;
// @ts-expect-error: this would compile if the problem were untyped.
void problem.no_such_member;

const waited = Number(response.headers.get("Retry-After"));
await sleep(waited * 1000);
const found: string[] | undefined = (await client.GET("/suggest")).data;

console.log(JSON.stringify({ served, status, violated, retry_after: retryAfter, waited, found }));
