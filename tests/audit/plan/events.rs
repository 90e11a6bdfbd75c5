//! Everything that can happen to an app.

use std::time::Duration;

use super::{
    Time,
    catalog::{OnFailure, Spec},
};

#[derive(Clone, Debug)]
pub enum Event {
    Start(Job),
    /// Waits until each job has ended, is staying open on purpose, or may be waiting for tokens.
    Rest,
    /// Lets the jobs that have stayed open for long enough go on.
    Release,
    /// Cancels all of one replica's jobs, wherever they are.
    HangUp(usize),
    Advance(Time),
    /// Moves the clock to this long before the end of the limiter's period.
    ApproachPeriodEnd(&'static Spec, Time),
    /// Repeats the last job that was told a `Retry-After`, this much before that time.
    Retry(Time),
    /// Replaces one replica's own settings.
    Reconfigure(usize, Vec<Override>),
    /// Makes these changes in a row, and then waits until both replicas have them.
    Fleet(Vec<FleetChange>),
    /// Stops a replica cleanly, and starts it again.
    Restart(usize),
    Fault(Fault),
    /// Lets real time pass, so that deadlines run out and the replicas dial again.
    Pause(Duration),
    Heal,
    /// Ends all faults and jobs, and compares every count in the store with the books.
    Reckon,
}

/// One request or direct call.
#[derive(Clone, Debug)]
pub struct Job {
    pub replica: usize,
    pub caller: usize,
    pub action: Action,
    pub cancel: Option<Cancel>,
}

impl Job {
    /// A call on one key takes no `Caller`, so it gives a plan as modifiers of the limiter.
    pub fn takes_caller(&self) -> bool {
        match &self.action {
            Action::Request(_) | Action::Reserve(_) => true,
            Action::Acquire { limiters, .. } => limiters.len() > 1,
            _ => false,
        }
    }
}

/// Where a job is dropped. The number counts its polls, so each await point has one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cancel {
    /// As soon as it has to wait.
    AfterPoll(u32),
    /// When what it waited for has come, and before it takes that.
    BeforePoll(u32),
}

#[derive(Clone, Debug)]
pub enum Action {
    Request(Request),
    Acquire { limiters: Vec<&'static Spec>, cost: u64 },
    Wait { spec: &'static Spec, cost: u64 },
    Reserve(Reserve),
    Hold { spec: &'static Spec, cost: u64, waits: bool, stay: Stay, releases: bool },
    Peek(&'static Spec),
    Strike(&'static Spec),
    Order(&'static Spec, Order),
}

/// A change that only the store can make.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Reset,
    /// Gives back up to this many of the tokens that the caller was served.
    Refund(u64),
    Ban(Time),
}

/// How many [`Event::Release`]s a job stays open for.
pub type Stay = u64;

#[derive(Clone, Debug)]
pub struct Request {
    pub in_scope: bool,
    pub rule: Option<RuleMatch>,
    pub attribute: Option<Attribute>,
    pub meter: Option<MeterUse>,
    /// The handler's answer. An attribute refunds a 502.
    pub status: u16,
    /// The body does not parse, so the handler never starts.
    pub bad_body: bool,
    pub stay_in_handler: Stay,
    pub stay_in_body: Stay,
}

/// Which of the outer rule set's rules a request matches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RuleMatch {
    Spend,
    SpendPublished,
    Deny,
    Exempt,
}

#[derive(Clone, Copy, Debug)]
pub struct Attribute {
    pub spec: &'static Spec,
    pub cost: u64,
    pub waits: bool,
}

#[derive(Clone, Debug)]
pub enum MeterUse {
    Spend { limiters: Vec<&'static Spec>, cost: u64, refunds_first: bool },
    Reserve(Reserve),
}

#[derive(Clone, Debug)]
pub struct Reserve {
    pub limiters: Vec<&'static Spec>,
    pub most: u64,
    /// Noted as soon as the reservation is made, so a cancelled job settles at it too.
    pub used: Option<u64>,
    pub extend: Option<u64>,
    pub stay: Stay,
    /// It calls `settle`, and does not just drop the reservation.
    pub settles: bool,
}

/// Live settings for one limiter.
#[derive(Clone, Copy, Debug)]
pub struct Override {
    pub spec: &'static Spec,
    pub change: Change,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Limit(u64),
    Halve,
    Shadow(bool),
    Soft(bool),
    Hidden(bool),
    OnFailure(OnFailure),
    Disable,
    /// Declares a calendar's name anew, as a window of one token. The calendar stays as the code has it.
    Redeclare,
}

#[derive(Clone, Debug)]
pub enum FleetChange {
    Publish {
        replica: usize,
        overrides: Vec<Override>,
    },
    /// With no limit, it clears the one that is set.
    SetLimit {
        replica: usize,
        spec: &'static Spec,
        caller: usize,
        limit: Option<(u64, Time)>,
    },
    /// An operator's temporary change to a limiter, through the admin API. It outlasts the seed.
    /// `None` undoes those that are in force.
    Adjust {
        replica: usize,
        spec: &'static Spec,
        change: Option<Change>,
    },
    LoseData,
}

/// The number in a fault picks a link or a server, where there are several.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Delay(usize, Duration),
    /// Requests reach the server, and their replies wait.
    HoldReplies(usize),
    /// Requests reach the server only once the fault has ended.
    HoldRequests(usize),
    /// The server carries out the next write, and the link closes in place of the reply.
    LoseReply(usize),
    CutLinks(usize),
    /// Links are cut, and no new one can be made.
    Partition(usize),
    /// A server is killed. It starts again with its data when the fault ends.
    Crash(usize),
}
