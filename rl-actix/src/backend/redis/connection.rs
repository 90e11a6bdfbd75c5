//! One open connection: it takes spends from the link's queue, sends them, and hands out replies.

use std::{collections::VecDeque, pin::pin, sync::atomic::Ordering::Relaxed, time::Duration};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesOrdered};
use redis::{Pipeline, RedisResult, Value};
use tokio::{
    select,
    time::{Instant, sleep_until, timeout, timeout_at},
};

use super::{
    answers::Answers,
    batch::{Call, Job, Target},
    client::Client,
    link::{Queue, too_busy},
    pace::{Pace, Room, Sent},
    proof::{Proof, is_cross_slot},
};
use crate::{StoreError, backend::series};

/// How often an idle connection checks that its server is still a primary.
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// How long a connection that was given up stays open for the replies that it still owes.
const LATE_REPLIES_READ_FOR: Duration = Duration::from_secs(10);

/// Why a connection is over.
pub(super) enum End {
    /// The store was dropped, or the server holds its keys no more.
    Unwanted,
    /// The server closed the connection while it was idle, as on a restart. Nothing was lost, and
    /// the spends in hand go out on the next one.
    Closed {
        has_served: bool,
    },
    Failed(StoreError),
}

/// A round trip that has yet to be answered.
enum Flight {
    Proof,
    Batch(Vec<Call>, Sent),
}

impl Flight {
    fn calls(&mut self) -> &mut [Call] {
        match self {
            Self::Proof => &mut [],
            Self::Batch(calls, _) => calls,
        }
    }
}

type Replies = FuturesOrdered<BoxFuture<'static, RedisResult<Vec<Value>>>>;

pub(super) struct Connection<'a> {
    target: &'a Target,
    client: Client,
    pace: Pace,
    proof: Proof,
    /// Oldest first, each with its reply in `replies`.
    flights: VecDeque<Flight>,
    replies: Replies,
    /// Since when a reply has been due, and none has come.
    silent_since: Instant,
    has_served: bool,
}

impl<'a> Connection<'a> {
    /// `first_trip` is how long the connection's first reply took.
    pub(super) fn new(target: &'a Target, client: Client, first_trip: Duration) -> Self {
        let now = Instant::now();
        Self {
            target,
            client,
            pace: Pace::new(target.setup.deadline, first_trip, now),
            proof: Proof::new(target.setup.keys_may_share_a_call(), now),
            flights: VecDeque::new(),
            replies: FuturesOrdered::new(),
            silent_since: now,
            has_served: false,
        }
    }

    pub(super) async fn run(mut self, queue: &mut Queue) -> End {
        let end = self.serve(queue).await;
        queue.state.limit.store(usize::MAX, Relaxed);
        if let End::Failed(trouble) = &end {
            // Redis may have run them, so they are never sent again.
            let now = Instant::now();
            let jobs = self.flights.iter_mut().flat_map(Flight::calls).flat_map(Call::jobs_mut);
            jobs.for_each(|job| job.give_up(trouble, now));
            let Self { target, client, flights, replies, .. } = self;
            tokio::spawn(refund_late_spends(target.clone(), client, flights, replies));
        }
        end
    }

    /// Sends whatever has gathered whenever a batch can leave. It never waits for a batch to fill.
    async fn serve(&mut self, queue: &mut Queue) -> End {
        let setup = &*self.target.setup;
        let mut alarm = pin!(sleep_until(Instant::now() + CHECK_EVERY));
        let mut is_open = true;
        while is_open || !self.flights.is_empty() {
            let now = Instant::now();
            if !queue.unsent.is_empty() {
                if self.flights.is_empty() && self.is_closed() {
                    return End::Closed { has_served: self.has_served };
                }
                self.send_gathered(queue, now);
            }
            let mut wake_at = now + CHECK_EVERY;
            if !self.flights.is_empty() {
                wake_at = wake_at.min(self.silent_since + setup.deadline);
            }
            let mut room = 0;
            match self.pace.room(queue.receiver.len(), now) {
                Room::For(spends) => room = spends,
                Room::NotBefore(time) => wake_at = wake_at.min(time),
                Room::Full => {}
            }
            // An alarm that is early does no harm, and setting it for each batch would take time.
            if wake_at < alarm.deadline() || alarm.is_elapsed() {
                alarm.as_mut().reset(wake_at);
            }
            select! {
                biased;
                Some(replies) = self.replies.next() => {
                    let replies = replies.map_err(|error| {
                        // Its flight stays, so later replies would be taken for the wrong flights'.
                        self.replies = Replies::new();
                        StoreError::of_redis(&error)
                    });
                    if let Err(trouble) = replies.and_then(|replies| self.receive(replies)) {
                        return End::Failed(trouble);
                    }
                }
                count = queue.receiver.recv_many(&mut queue.unsent, room), if is_open && room > 0 => {
                    is_open = count > 0;
                }
                () = &mut alarm => {
                    if self.flights.is_empty() {
                        if !setup.servers.is_current(&self.target.address) {
                            self.target.health.replaced();
                            queue.receiver.close();
                        }
                    } else if self.silent_since.elapsed() >= setup.deadline {
                        // A slow call alone ends nothing, so long as replies keep coming.
                        return End::Failed(setup.too_slow());
                    }
                }
            }
        }
        End::Unwanted
    }

    /// The client has no way to ask, but on a closed connection a command fails before it first
    /// waits. On an open one the PING is dropped while still queued, and so is skipped.
    fn is_closed(&mut self) -> bool {
        let ping = redis::cmd("PING");
        matches!(self.client.connection.send_packed_command(&ping).now_or_never(), Some(Err(_)))
    }

    /// Sends the jobs in hand, but for those whose answer would come too late.
    fn send_gathered(&mut self, queue: &mut Queue, now: Instant) {
        let mut jobs = std::mem::take(&mut queue.unsent);
        let queued = jobs.len() + queue.receiver.len();
        let answered_at = now + self.pace.time_needed();
        let mut ran_out_of_time = false;
        let is_late = |job: &mut Job| job.deadline < answered_at && !job.is_worth_sending_late();
        for job in jobs.extract_if(.., is_late) {
            ran_out_of_time = true;
            job.fail(&too_busy());
        }
        let limit = self.pace.queue_limit(queued, ran_out_of_time, now);
        queue.state.limit.store(limit.unwrap_or(usize::MAX), Relaxed);

        jobs.retain(|job| job.is_worth_sending_late() || !job.reply.is_closed());
        if jobs.is_empty() {
            return;
        }
        if let Some(proof) = self.proof.start_if_due(&self.target.setup.prefix, now) {
            self.launch(Flight::Proof, proof, now);
        }
        self.send(self.calls_for(jobs, now), now);
    }

    fn calls_for(&self, jobs: Vec<Job>, now: Instant) -> Vec<Call> {
        if self.proof.holds(now) { vec![Call::shared(jobs)] } else { Call::for_each_key(jobs) }
    }

    fn send(&mut self, calls: Vec<Call>, now: Instant) {
        if calls.is_empty() {
            return;
        }
        let mut pipeline = redis::pipe();
        calls.iter().for_each(|call| call.write(&self.target.setup, &mut pipeline));
        let sent = self.pace.send(calls.iter().map(Call::job_count).sum(), now);
        self.launch(Flight::Batch(calls, sent), pipeline, now);
    }

    fn launch(&mut self, flight: Flight, pipeline: Pipeline, now: Instant) {
        if self.flights.is_empty() {
            self.silent_since = now;
        }
        let mut client = self.client.connection.clone();
        self.flights.push_back(flight);
        self.replies.push_back(Box::pin(async move {
            client.send_packed_commands(&pipeline, 0, pipeline.len()).await
        }));
    }

    /// Takes in the replies to the oldest flight, and sends again the calls that Redis did not run.
    fn receive(&mut self, replies: Vec<Value>) -> Result<(), StoreError> {
        let now = Instant::now();
        self.silent_since = now;
        let Some(Flight::Batch(calls, sent)) = self.flights.pop_front() else {
            self.proof.judge(&replies, now);
            return Ok(());
        };
        self.has_served = true;
        self.pace.answered(&sent, now);
        series::store_call(now - sent.at);

        let (mut answers, mut replies) = (Answers::new(self.target, now), replies.into_iter());
        let mut again: Vec<Call> = Vec::new();
        for mut call in calls {
            match call.take_reply(&mut replies) {
                Value::ServerError(error) if error.code() == "NOSCRIPT" && !call.with_source => {
                    // A node needs the source once, but a proxy's calls may each go to another server.
                    call.with_source = again.is_empty() || !self.target.setup.servers.is_cluster();
                    again.push(call);
                }
                reply if is_cross_slot(&reply) && call.keys().count() > 1 => {
                    self.proof.refute();
                    again.extend(Call::for_each_key(call.into_jobs().collect()));
                }
                reply => again.extend(Call::for_each_key(answers.deliver(call, &reply))),
            }
        }
        while let Some(refunds) = answers.take_refunds() {
            again.extend(self.calls_for(refunds, now));
        }
        self.send(again, now);
        answers.outcome
    }
}

/// A Redis that only stalled will yet run the spends that failed meanwhile. This reads their replies
/// on the connection that was given up, and gives back what they took.
async fn refund_late_spends(
    target: Target,
    mut client: Client,
    flights: VecDeque<Flight>,
    mut replies: Replies,
) {
    let mut answers = Answers::after_giving_up(&target, Instant::now());
    let until = Instant::now() + LATE_REPLIES_READ_FOR;
    for flight in flights {
        let Ok(Some(Ok(values))) = timeout_at(until, replies.next()).await else { break };
        let Flight::Batch(calls, _) = flight else { continue };
        let mut values = values.into_iter();
        for call in calls {
            let reply = call.take_reply(&mut values);
            answers.deliver(call, &reply);
        }
    }
    let mut pipeline = redis::pipe();
    while let Some(refunds) = answers.take_refunds() {
        Call::for_each_key(refunds)
            .iter()
            .for_each(|call| call.write(&target.setup, &mut pipeline));
    }
    if !pipeline.is_empty() {
        let sent = client.connection.send_packed_commands(&pipeline, 0, pipeline.len());
        let _ = timeout(LATE_REPLIES_READ_FOR, sent).await;
    }
}
