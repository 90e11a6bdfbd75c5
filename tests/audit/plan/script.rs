//! Draws a seed's events. They come in rounds, and each round ends with a reckoning.

use std::time::Duration;

use fastrand::Rng;

use super::{
    DAY, MINUTE, REPLICAS, SECOND,
    app::App,
    catalog::{OnFailure, Owner, Spec},
    events::*,
    features::{Feature, Features},
    jobs::Jobs,
    one_in, pick,
};

struct Script<'a> {
    rng: &'a mut Rng,
    features: &'a Features,
    app: &'a App,
    events: Vec<Event>,
}

pub(super) fn draw(rng: &mut Rng, features: &Features, app: &App) -> Vec<Event> {
    let mut script = Script { rng, features, app, events: Vec::new() };

    if features.has(Feature::PublishedRule) {
        let first = FleetChange::Publish { replica: 0, overrides: Vec::new() };
        script.events.push(Event::Fleet(vec![first]));
    }
    // Faults and publications take real time.
    let is_slow = features.has(Feature::Faults) || features.has(Feature::Fleet);
    for _ in 0..if is_slow { 3 } else { 5 } {
        script.round();
    }
    script.events
}

impl Script<'_> {
    fn round(&mut self) {
        if self.features.has(Feature::Fleet) {
            let changes = (0..self.rng.u32(1..=4)).map(|_| self.fleet_change()).collect();
            self.events.push(Event::Fleet(changes));
        }
        let steps = if self.features.has(Feature::Load) { 30 } else { self.rng.u32(6..=24) };
        for _ in 0..steps {
            if self.sometimes(Feature::Faults, 4) {
                self.jobs_in_a_fault();
            } else {
                self.jobs();
            }
            self.interlude();
        }
        self.events.push(Event::Reckon);
    }

    /// One job, several that overlap, or the same one again and again.
    fn jobs(&mut self) {
        let overlap = self.sometimes(Feature::Concurrency, 2) || self.features.has(Feature::Load);
        let count = match overlap {
            true if self.features.has(Feature::Load) => self.rng.u32(4..=16),
            true => self.rng.u32(2..=6),
            false => pick(self.rng, &[1, 1, 1, 3]),
        };
        let mut jobs = Jobs { rng: self.rng, features: self.features, app: self.app };
        let mut job = jobs.draw();
        for _ in 0..count {
            self.events.push(Event::Start(job.clone()));
            if !overlap {
                self.events.push(Event::Rest);
            } else if one_in(jobs.rng, 3) {
                job.replica = jobs.rng.usize(..REPLICAS);
            } else {
                job = jobs.draw();
            }
        }
        if overlap && !one_in(self.rng, 3) {
            self.events.push(Event::Rest);
        }
    }

    fn jobs_in_a_fault(&mut self) {
        let target = self.rng.usize(..3);
        let fault = match self.rng.u32(..40) {
            0..5 => Fault::Delay(target, Duration::from_millis(pick(self.rng, &[3, 20, 70]))),
            5..12 => Fault::HoldReplies(target),
            12..16 => Fault::HoldRequests(target),
            16..28 => Fault::LoseReply(target),
            28..35 => Fault::CutLinks(target),
            35..39 => Fault::Partition(target),
            _ => Fault::Crash(target),
        };
        self.events.push(Event::Fault(fault));
        for _ in 0..self.rng.u32(1..=3) {
            self.jobs();
        }
        self.events.push(Event::Pause(Duration::from_millis(pick(self.rng, &[0, 1, 5, 120]))));
        if one_in(self.rng, 4) {
            // The replies that were held back or delayed are now lost.
            self.events.push(Event::Fault(Fault::CutLinks(target)));
        }
        if !one_in(self.rng, 5) {
            self.events.push(Event::Heal);
        }
    }

    /// What happens between jobs.
    fn interlude(&mut self) {
        let replica = self.rng.usize(..REPLICAS);
        if one_in(self.rng, 4) {
            self.events.push(Event::Release);
        }
        if self.sometimes(Feature::Cancellations, 10) {
            self.events.push(Event::HangUp(replica));
        }
        if self.sometimes(Feature::Time, 3) {
            self.move_clock();
        }
        if self.sometimes(Feature::Settings, 8) {
            let overrides = self.own_overrides();
            let replicas = if one_in(self.rng, 3) { replica..replica + 1 } else { 0..REPLICAS };
            self.events.extend(replicas.map(|it| Event::Reconfigure(it, overrides.clone())));
        }
        if self.sometimes(Feature::Restarts, 20) {
            self.events.push(Event::Restart(replica));
        }
    }

    fn move_clock(&mut self) {
        let spec = pick(self.rng, &self.app.limiters);
        let events = match self.rng.u32(..10) {
            0..3 => vec![Event::Advance(self.rng.u64(1..2 * SECOND))],
            3..5 => vec![Event::Advance(self.rng.u64(1..20) * SECOND)],
            5 => vec![Event::Advance(pick(self.rng, &[MINUTE, 3 * MINUTE, 61 * MINUTE, DAY]))],
            6 | 7 => vec![Event::ApproachPeriodEnd(spec, pick(self.rng, &[0, 1, 5 * SECOND]))],
            _ => vec![Event::Retry(SECOND), Event::Rest, Event::Retry(0), Event::Rest],
        };
        self.events.extend(events);
    }

    fn overrides(&mut self) -> Vec<Override> {
        let mut specs = self.app.every_limiter();
        self.rng.shuffle(&mut specs);
        specs.truncate(self.rng.usize(..=2));
        specs.into_iter().map(|spec| Override { spec, change: self.change(spec) }).collect()
    }

    /// Some settings make sense only as a replica's own.
    fn own_overrides(&mut self) -> Vec<Override> {
        let (mut overrides, spec) = (self.overrides(), pick(self.rng, &self.app.limiters));
        if spec.is_calendar() && one_in(self.rng, 5) {
            overrides.retain(|other| other.spec != spec);
            overrides.push(Override { spec, change: Change::Redeclare });
        }
        let change = Change::OnFailure(pick(self.rng, &[OnFailure::Open, OnFailure::Local]));
        overrides.extend(self.app.outer.by_published_rule.map(|spec| Override { spec, change }));
        overrides
    }

    fn change(&mut self, spec: &Spec) -> Change {
        let failures = [OnFailure::Closed, OnFailure::Open, OnFailure::Local];
        let mut changes = vec![
            Change::Shadow(!spec.shadow),
            Change::Hidden(!spec.hidden),
            Change::OnFailure(pick(self.rng, &failures)),
            Change::Disable,
        ];
        if !spec.is_ban() {
            let limit = Change::Limit(self.rng.u64(1..=2 * spec.limit));
            changes.extend([
                limit,
                limit,
                Change::Limit(0),
                Change::Soft(true),
                Change::Soft(false),
            ]);
            // Halving would change a caller's own refill, and the books keep one rate for each bucket.
            let has_own_refill =
                self.app.plans.iter().any(|it| it.spec == spec && it.refill.is_some());
            changes.extend((!has_own_refill).then_some(Change::Halve));
        }
        pick(self.rng, &changes)
    }

    fn fleet_change(&mut self) -> FleetChange {
        let (replica, caller) = (self.rng.usize(..REPLICAS), self.rng.usize(..self.app.callers));
        let spec = pick(self.rng, &self.app.limiters);
        if self.sometimes(Feature::DataLoss, 3) {
            FleetChange::LoseData
        } else if one_in(self.rng, 4) {
            let change = (!one_in(self.rng, 4)).then(|| self.change(spec));
            FleetChange::Adjust { replica, spec, change }
        } else if spec.owner == Owner::Everyone || one_in(self.rng, 3) {
            FleetChange::Publish { replica, overrides: self.overrides() }
        } else {
            let limit = pick(self.rng, &[0, spec.limit / 2, spec.limit * 2]);
            let lasting = pick(self.rng, &[MINUTE, 300 * DAY]);
            let limit = (!one_in(self.rng, 5)).then_some((limit, lasting));
            FleetChange::SetLimit { replica, spec, caller, limit }
        }
    }

    fn sometimes(&mut self, feature: Feature, chances: u32) -> bool {
        self.features.now_and_then(feature, self.rng, chances)
    }
}
