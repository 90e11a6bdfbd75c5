//! The state of the books: buckets, running jobs, settings and the trace.

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use super::{
    Promise, Stretch, Tick, Violation,
    ban::Ban,
    bucket::Bucket,
    orders::OpenOrder,
    spends::{Charge, Stage},
    terms::{Settings, TemporaryLimit, Terms},
};
use crate::plan::{
    Backend, REPLICAS, Time,
    app::App,
    catalog::{Key, Spec},
    events::{Action, Change, Job, Override},
};

pub type JobId = usize;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct BucketId {
    pub limiter: &'static str,
    pub key: Key,
    /// The replica whose own count this is, for `fail_local`. The store's count has none.
    pub replica: Option<usize>,
}

impl BucketId {
    pub fn of(spec: &Spec, caller: usize) -> Self {
        Self { limiter: spec.name, key: spec.key(caller), replica: None }
    }
}

pub struct Books {
    pub(super) app: Arc<App>,
    pub(super) backend: Backend,
    /// The store may fail any call: the seed has faults, or a call has failed anyway.
    pub(super) store_may_fail: bool,
    pub(super) now: Time,
    tick: Tick,
    pub(super) buckets: BTreeMap<BucketId, Bucket>,
    pub(super) bans: BTreeMap<BucketId, Ban>,
    /// Until when each replica may repeat a refusal by flood or a ban that an order has overtaken.
    pub(super) stale_until: BTreeMap<BucketId, [Time; REPLICAS]>,
    pub(super) settings: [Settings; REPLICAS],
    pub(super) running: BTreeMap<JobId, Running>,
    /// The buckets that each job touched, to pick its lines out of the trace.
    pub(super) touched: Vec<Vec<BucketId>>,
    /// When each job ended, or zero while it runs.
    pub(super) ended: Vec<Tick>,
    /// Each charge that was willing to wait, with its job and its caller.
    pub(super) waiters: Vec<(JobId, usize, Charge)>,
    trace: Vec<(Option<JobId>, String)>,
    /// The last job that was told a `Retry-After`, and when that wait ends.
    pub retry: Option<(Job, Time)>,
    pub violation: Option<Violation>,
    pub served: u64,
    pub refused: u64,
    pub failed: u64,
    /// How many closed periods have been checked.
    pub closed_periods: u64,
}

/// A job that has not ended.
pub struct Running {
    pub job: Job,
    pub(super) began: Stretch,
    /// A request keeps the settings that it began with.
    pub(super) settings: Settings,
    /// Its spends so far, the outermost first.
    pub(super) stages: Vec<Stage>,
    pub(super) order: Option<OpenOrder>,
    /// The ban that it is striking by hand.
    pub(super) striking: Option<Charge>,
    /// The handler's status, once it has answered.
    pub(super) status: Option<u16>,
    /// The time from the handler's answer on, while the layers are still finishing the request.
    pub(super) began_to_answer: Option<Stretch>,
    /// It does nothing until the releases have reached this number.
    pub stays_until: u64,
}

impl Running {
    /// It is a request that passes more than one layer.
    pub(super) fn is_nested(&self) -> bool {
        matches!(&self.job.action, Action::Request(it) if it.in_scope || it.attribute.is_some())
    }
}

impl Books {
    pub fn new(app: Arc<App>, backend: Backend, store_may_fail: bool) -> Self {
        Self {
            app,
            backend,
            store_may_fail,
            now: 0,
            tick: 0,
            buckets: BTreeMap::new(),
            bans: BTreeMap::new(),
            stale_until: BTreeMap::new(),
            settings: Default::default(),
            running: BTreeMap::new(),
            touched: Vec::new(),
            ended: Vec::new(),
            waiters: Vec::new(),
            trace: Vec::new(),
            retry: None,
            violation: None,
            served: 0,
            refused: 0,
            failed: 0,
            closed_periods: 0,
        }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn set_now(&mut self, now: Time) {
        self.now = now;
        self.note("the clock moves");
    }

    pub fn enlist(&mut self, job: Job) -> JobId {
        let id = self.touched.len();
        self.touched.push(Vec::new());
        self.ended.push(0);
        self.note_of(id, format!("{job:?}"));
        let running = Running {
            job,
            began: self.begin_stretch(),
            settings: Settings::default(),
            stages: Vec::new(),
            order: None,
            striking: None,
            status: None,
            began_to_answer: None,
            stays_until: 0,
        };
        self.running.insert(id, running);
        id
    }

    /// The job reads its replica's settings. Call it on that replica's thread.
    pub fn take_settings(&mut self, id: JobId) {
        self.job(id).settings = self.settings[self.running[&id].job.replica].clone();
    }

    pub fn running(&self) -> impl Iterator<Item = (JobId, &Running)> {
        self.running.iter().map(|(id, running)| (*id, running))
    }

    pub fn job(&mut self, id: JobId) -> &mut Running {
        self.running.get_mut(&id).expect("a running job")
    }

    pub fn reconfigure(&mut self, replica: usize, overrides: &[Override]) {
        self.settings[replica].own = overrides.to_vec();
    }

    pub fn publish(&mut self, overrides: &[Override]) {
        self.settings.iter_mut().for_each(|settings| settings.published = overrides.to_vec());
    }

    pub fn adjust(&mut self, spec: &'static Spec, change: Option<Change>) {
        for Settings { adjusted, .. } in &mut self.settings {
            match change {
                Some(change) => adjusted.push(Override { spec, change }),
                None => adjusted.retain(|it| it.spec != spec),
            }
        }
    }

    pub fn set_limit(&mut self, spec: &'static Spec, key: Key, limit: Option<(u64, Time)>) {
        let set =
            limit.map(|(limit, time)| TemporaryLimit { spec, key, limit, until: self.now + time });
        for Settings { temporary, .. } in &mut self.settings {
            temporary.retain(|other| (other.spec, other.key) != (spec, key));
            temporary.extend(set);
        }
    }

    /// The limit that a replica should have for a caller, leaving its plan aside.
    pub fn limit_in_force(&self, replica: usize, spec: &Spec, caller: usize) -> Option<u64> {
        let terms = self.settings[replica].terms(spec, spec.key(caller), None, self.now);
        terms.enabled.then_some(terms.limit)
    }

    /// Whether a job was running at some moment in the stretch.
    pub(super) fn overlaps(&self, job: JobId, stretch: Stretch) -> bool {
        self.ended[job] == 0 || self.ended[job] >= stretch.since
    }

    pub(super) fn terms(&self, id: JobId, spec: &Spec) -> Terms {
        let Running { job, settings, .. } = &self.running[&id];
        let (mut spec, mut plan) = (*spec, self.app.plan_of(job, spec).copied());
        // With no `Caller`, a soft plan is given as `Limiter::soft`. That is a declaration.
        if let Some(plan) = plan.as_mut().filter(|_| !job.takes_caller()) {
            spec.soft |= std::mem::take(&mut plan.soft);
        }
        settings.terms(&spec, spec.key(job.caller), plan.as_ref(), self.now)
    }

    pub(super) fn bucket(&mut self, id: BucketId, spec: &Spec) -> &mut Bucket {
        let is_leased = self.backend.is_remote();
        self.buckets
            .entry(id)
            .or_insert_with(|| Bucket::new(self.app.kind_of(spec, id.key), is_leased))
    }

    pub(super) fn tick(&mut self) -> Tick {
        self.tick += 1;
        self.tick
    }

    pub(super) fn begin_stretch(&mut self) -> Stretch {
        Stretch { since: self.tick(), from: self.now, to: self.now }
    }

    pub(super) fn until_now(&self, stretch: Stretch) -> Stretch {
        Stretch { to: self.now, ..stretch }
    }

    /// A call has failed. On a remote store that is a fault like any other, planned or not.
    pub fn note_failure(&mut self, id: JobId) {
        self.failed += 1;
        self.store_may_fail = true;
        if !self.backend.is_remote() {
            self.object(Promise::AnswersFitTheApp, None, format!("job {id} met a failed store"));
        }
    }

    pub fn note(&mut self, line: impl Display) {
        self.trace.push((None, format!("{:>9} ms  {line}", self.now)));
    }

    pub fn note_of(&mut self, id: JobId, line: impl Display) {
        self.trace.push((Some(id), format!("{:>9} ms  job {id}: {line}", self.now)));
    }

    /// Keeps only the first violation, since the books cannot be trusted after it.
    pub fn object(&mut self, promise: Promise, about: Option<BucketId>, detail: String) {
        if self.violation.is_some() {
            return;
        }
        let matters = |job: &Option<JobId>| {
            job.zip(about).is_none_or(|(job, bucket)| self.touched[job].contains(&bucket))
        };
        let lines = self.trace.iter().filter(|(job, _)| matters(job));
        let trace = lines.map(|(_, line)| line.clone()).collect();
        let detail = match about {
            Some(BucketId { limiter, key, .. }) => format!("`{limiter}` of {key:?}: {detail}"),
            None => detail,
        };
        self.violation = Some(Violation { promise, detail, trace });
    }
}
