//! One version of a store's live settings, and how it bears on a spend.

use std::sync::{
    Arc,
    atomic::Ordering::{Acquire, Release},
};

use super::{Line, Status, Store, Topic, said::Said};
use crate::{
    ConfigError, DecisionEvent, Limiter, Settings, settings::Mistake, telemetry::Observer,
};

#[derive(Clone, Default)]
pub(crate) struct Live {
    pub(crate) version: u64,
    pub(crate) settings: Arc<Settings>,
    pub(crate) observers: Vec<Observer>,
    /// New with each change of settings, so that a later change can be warned about again.
    pub(crate) said: Arc<Said>,
}

impl Store {
    /// Replaces all overrides at once, in this process. What `settings` omits returns to the
    /// code's values. A request that has begun keeps the version it began with.
    ///
    /// A limiter or rule set that nothing has used is a warning, since an attribute's limiter is
    /// unknown until its route is first called.
    ///
    /// ```
    /// use rl_actix::{LimiterSettings, Settings, Store};
    ///
    /// # actix_web::rt::System::new().block_on(async {
    /// let store = Store::memory().await;
    /// store.reconfigure(Settings::new().limiter("burst", LimiterSettings::new().limit(200)))?;
    /// # Ok::<(), rl_actix::ConfigError>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    /// A value is out of bounds, or does not apply to a middleware's limiter. The settings in force stay.
    pub fn reconfigure(&self, settings: Settings) -> Result<(), ConfigError> {
        Ok(self.put_in_force(settings)?)
    }

    pub(crate) fn put_in_force(&self, settings: Settings) -> Result<(), Mistake> {
        settings.check(|name| self.0.catalog.declared(name))?;
        let settings = Arc::new(settings);
        self.change_live(|live| {
            live.settings = settings.clone();
            live.said = Arc::default();
        });
        self.warn_of_unused_settings(&self.live());
        Ok(())
    }

    /// Tells `observer` each limiter's outcome, after any observers added before it. It runs on
    /// the request's own worker, so it must be quick and must not panic.
    ///
    /// ```
    /// use rl_actix::{Outcome, Store};
    ///
    /// # actix_web::rt::System::new().block_on(async {
    /// let store = Store::memory().await;
    /// store.on_decision(|event| {
    ///     if let (Outcome::WouldRefuse, Some(key)) = (event.outcome(), event.key()) {
    ///         println!("{} would refuse {key}", event.limiter());
    ///     }
    /// });
    /// # });
    /// ```
    pub fn on_decision(&self, observer: impl Fn(&DecisionEvent<'_>) + Send + Sync + 'static) {
        let observer: Observer = Arc::new(observer);
        self.change_live(|live| live.observers.push(observer.clone()));
    }

    fn change_live(&self, change: impl Fn(&mut Live)) {
        let previous = self.0.live.rcu(|live| {
            let mut next = Live { version: live.version + 1, ..Live::clone(live) };
            change(&mut next);
            next
        });
        self.0.version.fetch_max(previous.version + 1, Release);
    }

    pub(crate) fn live(&self) -> Arc<Live> {
        self.0.live.load_full()
    }

    #[inline]
    pub(crate) fn is_current(&self, live: &Live) -> bool {
        live.version >= self.0.version.load(Acquire)
    }

    /// Settings may come before the app does, so names are checked only once there are some to
    /// check them against.
    pub(crate) fn warn_of_unused_settings(&self, live: &Live) {
        let (catalog, Live { settings, said, .. }) = (&self.0.catalog, live);
        let started = catalog.has_rule_sets();
        if (started || catalog.has_limiters()) && said.first(Topic::UnusedLimiters) {
            for name in settings.limiter_names().filter(|name| !catalog.has_limiter(name)) {
                tracing::warn!(
                    target: "rl_actix",
                    "settings name the limiter `{name}`, which nothing has used yet; check its spelling, unless only an attribute names it"
                );
            }
        }
        if started && said.first(Topic::UnusedRuleSets) {
            for name in settings.rule_set_names().filter(|name| !catalog.has_rule_set(name)) {
                tracing::warn!(
                    target: "rl_actix",
                    "settings name the rule set `{name}`, which nothing has used yet; check it against `RateLimited::name`"
                );
            }
        }
    }
}

impl Live {
    /// Turns the lines of one spend, as declared, into what the store is to be asked.
    pub(crate) fn prepare(&self, lines: &mut [Line]) {
        for line in lines.iter_mut() {
            if !self.apply(&mut line.limiter) {
                line.status = Status::Skipped;
            }
        }
        sum_needs(lines, |line| line.declared);
        for line in lines.iter_mut().filter(|line| line.status == Status::Pending) {
            let Limiter { name, limit, own_limit, .. } = line.limiter;
            if line.declared && !own_limit && line.need > limit {
                line.status = Status::Skipped;
                self.said.warn_text(format!(
                    "limiter `{name}` has a limit of {limit}, under a declared cost of {}; those requests are served without it until the limit is raised or the cost lowered",
                    line.need
                ));
            }
        }
        sum_needs(lines, |_| true);
    }

    /// False if the limiter is turned off.
    fn apply(&self, limiter: &mut Limiter) -> bool {
        let Some(overrides) = self.settings.for_limiter(limiter.name) else { return true };
        if let Some(misfit) = overrides.misfit(limiter) {
            self.said
                .warn_text(format!("limiters.{}: {misfit}; that key is ignored", limiter.name));
        }
        overrides.apply(limiter)
    }
}

/// Sets each line's need to the sum over the `counted` lines for its bucket.
fn sum_needs(lines: &mut [Line], counted: impl Fn(&Line) -> bool) {
    for index in 0..lines.len() {
        let line = &lines[index];
        let together = lines.iter().filter(|other| {
            other.status == Status::Pending
                && other.same_bucket(line)
                && other.is_flood() == line.is_flood()
        });
        lines[index].need = together.filter(|other| counted(other)).map(|other| other.amount).sum();
    }
}
