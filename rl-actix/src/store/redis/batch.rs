//! Sends the spends that gathered on a link in one round trip, and hands each its answer.

use std::sync::Arc;

use redis::{RedisError, Value, aio::MultiplexedConnection};
use tokio::{sync::oneshot, time::Instant};

use super::{
    Setup,
    health::{Health, Kind, Trouble},
    servers::Address,
    wire::{self, Call, Plan, Rows},
};
use crate::{Key, StoreError, store::Clock, telemetry};

pub(super) struct Job {
    key: Key,
    plan: Plan,
    /// It follows an `ASK` redirect.
    asking: bool,
    reply: oneshot::Sender<Reply>,
}

pub(super) enum Reply {
    Done(Result<Rows, StoreError>),
    Redirect { to: Address, ask: bool },
}

impl Job {
    pub(super) fn new(key: Key, plan: Plan, asking: bool) -> (Box<Self>, oneshot::Receiver<Reply>) {
        let (reply, receiver) = oneshot::channel();
        (Box::new(Self { key, plan, asking, reply }), receiver)
    }

    pub(super) fn fail(self, error: &StoreError) {
        self.answer(Reply::Done(Err(error.clone())));
    }

    fn answer(self, reply: Reply) {
        // The request may have stopped waiting.
        let _ = self.reply.send(reply);
    }
}

/// Boxed, because a job is moved several times on its way.
pub(super) type Queued = Box<Job>;

/// Where a batch goes.
pub(super) struct Target {
    pub(super) setup: Arc<Setup>,
    pub(super) address: Address,
    pub(super) health: Arc<Health>,
}

/// The jobs of one script call, with each key's together.
struct Group(Vec<Queued>);

impl Group {
    fn by_key(&self) -> impl Iterator<Item = &[Queued]> {
        self.0.chunk_by(|a, b| a.key == b.key)
    }
}

impl Target {
    /// An error means that the connection is of no more use.
    pub(super) async fn run(
        &self,
        mut connection: MultiplexedConnection,
        mut jobs: Vec<Queued>,
    ) -> Result<(), Trouble> {
        jobs.retain(|job| !job.reply.is_closed());
        let mut groups = self.group(jobs);
        let started = Instant::now();
        let mut outcome = Ok(());
        // A server that has forgotten the script ran nothing, so those calls go again with it.
        for with_source in [false, true] {
            if groups.is_empty() {
                break;
            }
            let sent = self.send(&mut connection, &groups, with_source);
            let replies = match tokio::time::timeout_at(started + self.setup.deadline, sent).await {
                Ok(Ok(replies)) => Ok(replies),
                Ok(Err(error)) => Err(Trouble::of(&error)),
                Err(_) => Err(Trouble::new(Kind::Unreachable, self.setup.too_slow())),
            };
            let replies = replies.inspect_err(|trouble| {
                groups.drain(..).flat_map(|group| group.0).for_each(|job| job.fail(&trouble.error))
            })?;
            for (group, reply) in std::mem::take(&mut groups).into_iter().zip(replies) {
                match reply {
                    Value::ServerError(error) if error.code() == "NOSCRIPT" && !with_source => {
                        groups.push(group)
                    }
                    reply => outcome = outcome.and(self.deliver(group, reply)),
                }
            }
        }
        telemetry::store_call(started.elapsed());
        outcome
    }

    /// A script's keys must share a cluster slot, so there each key gets a call of its own.
    fn group(&self, mut jobs: Vec<Queued>) -> Vec<Group> {
        jobs.sort_by(|a, b| a.key.as_bytes().cmp(b.key.as_bytes()));
        if !self.setup.servers.is_cluster() {
            return Vec::from_iter((!jobs.is_empty()).then_some(Group(jobs)));
        }
        let mut groups = Vec::<Group>::new();
        for job in jobs {
            match groups
                .last_mut()
                .filter(|group| (group.0[0].key, group.0[0].asking) == (job.key, job.asking))
            {
                Some(group) => group.0.push(job),
                None => groups.push(Group(vec![job])),
            }
        }
        groups
    }

    /// One reply for each group.
    async fn send(
        &self,
        connection: &mut MultiplexedConnection,
        groups: &[Group],
        with_source: bool,
    ) -> Result<Vec<Value>, RedisError> {
        let test_time =
            matches!(self.setup.clock, Clock::Test(_)).then(|| self.setup.clock.now().max(1));
        let mut pipeline = redis::pipe();
        let mut is_script = Vec::new();
        for group in groups {
            if group.0[0].asking {
                pipeline.cmd("ASKING");
                is_script.push(false);
            }
            let mut call = Call::new();
            group
                .by_key()
                .for_each(|jobs| call.add(&jobs[0].key, jobs.iter().map(|job| &job.plan)));
            pipeline.add_command(call.command(&self.setup.prefix, test_time, with_source));
            is_script.push(true);
        }
        let mut replies = connection.send_packed_commands(&pipeline, 0, is_script.len()).await?;
        let mut is_script = is_script.into_iter();
        replies.retain(|_| is_script.next() == Some(true));
        Ok(replies)
    }

    fn deliver(&self, group: Group, reply: Value) -> Result<(), Trouble> {
        let (mut by_key, whole_call) = match reply {
            Value::Array(by_key) => (by_key, Value::Nil),
            other => (Vec::new(), other),
        };
        if let Some(Value::Int(written)) = by_key.pop() {
            self.health.answered(written > 0);
        }
        let mut outcome = Ok(());
        let (mut by_key, mut jobs) = (by_key.iter(), group.0.into_iter().peekable());
        while let Some(key) = jobs.peek().map(|job| job.key) {
            let reply = by_key.next().unwrap_or(&whole_call);
            let mut rows = match reply {
                Value::BulkString(rows) => &rows[..],
                _ => &[],
            };
            while let Some(job) = jobs.next_if(|job| job.key == key) {
                let answer = match job.plan.take_rows(&mut rows) {
                    Some(rows) => Reply::Done(Ok(rows)),
                    None => self.without_rows(&key, reply, &mut outcome),
                };
                job.answer(answer);
            }
        }
        outcome
    }

    /// The answer for a key that got an error.
    #[cold]
    fn without_rows(&self, key: &Key, reply: &Value, outcome: &mut Result<(), Trouble>) -> Reply {
        let Value::ServerError(error) = reply else {
            return Reply::Done(Err(StoreError::new(
                "Redis sent a reply that the script does not give",
            )));
        };
        let detail = error.details().unwrap_or_default();
        match error.code() {
            "BADVALUE" => Reply::Done(Err(self
                .health
                .bad_value(wire::key_name(&self.setup.prefix, key, &mut String::new()), detail))),
            code @ ("MOVED" | "ASK") if self.setup.servers.is_cluster() => {
                let to = detail.split_once(' ').map_or(detail, |(_slot, to)| to);
                Reply::Redirect { to: self.address.resolve(to), ask: code == "ASK" }
            }
            _ => {
                let trouble = Trouble::of(&error.clone().into());
                self.health.failed(&trouble);
                // After a failover the same name may lead to the new primary.
                if trouble.kind == Kind::ReadOnly {
                    *outcome = Err(trouble.clone());
                }
                Reply::Done(Err(trouble.error))
            }
        }
    }
}
