//! Changes of settings: a replica's own, published ones, operators' changes and temporary limits.

use std::{fmt::Display, time::Duration};

use actix_web::{App, test};
use rl_actix::{Admin, Limiter, LimiterSettings, Rule, RuleSetSettings, Settings, Store};
use serde_json::{Value, json};

use super::{
    PATIENCE,
    app::RULE_HEADER,
    driver::{Driver, Stop, wait_for},
};
use crate::{
    oracle::Promise,
    plan::{
        DAY, REPLICAS, SECOND, Time,
        catalog::{MARKER, OnFailure, Spec},
        events::{Change, FleetChange, Override},
    },
};

impl Driver<'_> {
    /// The replica stands still meanwhile, so each job knows which settings it has.
    pub(super) fn reconfigure(
        &mut self,
        replica: usize,
        overrides: &[Override],
    ) -> Result<(), Stop> {
        let sharing = self.sharing_with(replica);
        let _frozen = Vec::from_iter(sharing.clone().map(|it| self.replicas[it].freeze()));
        match self.replicas[replica].store.reconfigure(settings(overrides)) {
            Ok(()) => {}
            // The settings that were in force then stay so.
            Err(_) if overrides.iter().any(|it| it.change == Change::Redeclare) => return Ok(()),
            Err(error) => return Err(self.object(Promise::OrdersTakeEffect, error.to_string())),
        }
        for replica in sharing {
            self.own_settings[replica] = overrides.to_vec();
            self.world.books().reconfigure(replica, overrides);
        }
        Ok(())
    }

    /// No job runs meanwhile, since nobody can tell when a change reaches a replica.
    pub(super) fn change_fleet(&mut self, changes: &[FleetChange]) -> Result<(), Stop> {
        for change in changes {
            self.marker += 1;
            match *change {
                FleetChange::Publish { replica, ref overrides } => {
                    let marker = Override { spec: &MARKER, change: Change::Limit(self.marker) };
                    let overrides = [&overrides[..], &[marker]].concat();
                    let settings = match self.world.app.outer.by_published_rule {
                        Some(spec) => with_rule_for(spec, settings(&overrides)),
                        None => settings(&overrides),
                    };
                    self.insist(replica, "publish", async move |store| {
                        store.publish(settings).await
                    })?;
                    self.world.books().publish(&overrides);
                }
                FleetChange::SetLimit { replica, spec, caller, limit } => {
                    self.set_limit(replica, spec, caller, limit)?;
                    self.set_limit(replica, &MARKER, 0, Some((self.marker, 300 * DAY)))?;
                }
                FleetChange::Adjust { replica, spec, change } => {
                    self.adjust(replica, spec, change)?
                }
                FleetChange::LoseData => {
                    self.site.lose_data();
                    self.world.books().lose_counts();
                    self.world.changes.clear();
                }
            }
        }
        self.await_agreement()
    }

    fn adjust(
        &self,
        replica: usize,
        spec: &'static Spec,
        change: Option<Change>,
    ) -> Result<(), Stop> {
        let (route, body) = match change {
            Some(change) => {
                let keys = limiter_settings(spec, change);
                (
                    "edit-limiter",
                    json!({ "limiter": spec.name, "settings": keys, "seconds": 366 * DAY / SECOND }),
                )
            }
            None => ("undo-limiter", json!({ "limiter": spec.name, "only_temporary": true })),
        };
        // The API knows only the limiters that have been used.
        self.insist(replica, "peek", async move |store| {
            store.peek(spec.limiter(), spec.key(0)).await
        })?;
        let own = &self.own_settings[replica];
        let would_be_ignored = change.is_some()
            && own.iter().any(|it| it.spec == spec && it.change == Change::Redeclare);
        self.insist_on(Promise::OrdersTakeEffect, replica, route, async move |store| {
            match (ask_admin(&store, route, body).await, would_be_ignored) {
                (Ok(()), true) => Err("it accepts a change that its own settings hide".to_owned()),
                (Err(cause), true) if cause.contains("would ignore this change") => Ok(()),
                (outcome, _) => outcome,
            }
        })?;
        if would_be_ignored {
            return Ok(());
        }
        // A peek shows few kinds of change. A replica catches up before any change, even an empty one.
        for replica in 0..REPLICAS {
            self.insist(replica, "catch up", async |store| {
                ask_admin(&store, "undo-rule", json!({ "rule_set": "default", "name": "none" }))
                    .await
            })?;
        }
        self.world.books().adjust(spec, change);
        Ok(())
    }

    fn set_limit(
        &self,
        replica: usize,
        spec: &'static Spec,
        caller: usize,
        limit: Option<(u64, Time)>,
    ) -> Result<(), Stop> {
        let (limiter, key) = (spec.limiter(), spec.key(caller));
        self.insist(replica, "set a limit", async move |store| match limit {
            Some((limit, time)) => {
                store.set_limit(limiter, key, limit, Duration::from_millis(time)).await
            }
            None => store.clear_limit(limiter, key).await,
        })?;
        self.world.books().set_limit(spec, key, limit);
        Ok(())
    }

    /// Waits until each replica has every limit that was published or set.
    pub(super) fn await_agreement(&self) -> Result<(), Stop> {
        let app = &self.world.app;
        let limits =
            app.limiters.iter().flat_map(|&spec| (0..app.callers).map(move |it| (spec, it)));
        for (spec, caller) in [(&MARKER, 0), (&MARKER, 1)].into_iter().chain(limits) {
            for replica in 0..REPLICAS {
                let due = self.world.books().limit_in_force(replica, spec, caller);
                let Some(due) = due else { continue };
                self.insist_on(Promise::OrdersTakeEffect, replica, "agree", async move |store| {
                    match store.peek(spec.limiter(), spec.key(caller)).await.map(|it| it.limit()) {
                        Ok(limit) if limit == due => Ok(()),
                        got => Err(format!("`{spec:?}` of caller {caller} is {got:?}, not {due}")),
                    }
                })?;
            }
        }
        Ok(())
    }

    /// Repeats a call on a store that has no fault, until it works.
    pub(super) fn insist<T: Send + 'static, E: Display>(
        &self,
        replica: usize,
        verb: &str,
        call: impl AsyncFnOnce(Store) -> Result<T, E> + Clone + Send + 'static,
    ) -> Result<T, Stop> {
        self.insist_on(Promise::NothingHangs, replica, verb, call)
    }

    fn insist_on<T: Send + 'static, E: Display>(
        &self,
        promise: Promise,
        replica: usize,
        verb: &str,
        call: impl AsyncFnOnce(Store) -> Result<T, E> + Clone + Send + 'static,
    ) -> Result<T, Stop> {
        let mut cause = "it hangs".to_owned();
        let result = wait_for(PATIENCE, || {
            let call = call.clone();
            let ask = async move |store| call(store).await.map_err(|error| error.to_string());
            self.replicas[replica].ask(ask)?.map_err(|error| cause = error).ok()
        });
        result.ok_or_else(|| {
            self.object(promise, format!("replica {replica} does not {verb}: {cause}"))
        })
    }
}

fn with_rule_for(spec: &Spec, settings: Settings) -> Settings {
    let rule = Rule::new().header([format!("{RULE_HEADER}: export")]).spend_named([spec.name]);
    settings
        .limiter(spec.name, LimiterSettings::declaring(spec.limiter()))
        .rule_set("default", RuleSetSettings::new().rule("export", rule))
}

async fn ask_admin(store: &Store, route: &str, body: Value) -> Result<(), String> {
    let admin = Admin::new(store, async |_| Ok("audit".to_owned()));
    let service = test::init_service(App::new().service(admin)).await;
    let request = test::TestRequest::post().uri(&format!("/api/{route}")).set_json(body);
    let response = test::call_service(&service, request.to_request()).await;
    match response.status().is_success() {
        true => Ok(()),
        false => Err(String::from_utf8_lossy(&test::read_body(response).await).into_owned()),
    }
}

fn settings(overrides: &[Override]) -> Settings {
    overrides.iter().fold(Settings::new(), |settings, &Override { spec, change }| {
        settings.limiter(spec.name, limiter_settings(spec, change))
    })
}

fn limiter_settings(spec: &Spec, change: Change) -> LimiterSettings {
    let plain = LimiterSettings::new();
    match change {
        Change::Limit(limit) => plain.limit(limit),
        Change::Halve => plain.scale(0.5),
        Change::Shadow(shadow) => plain.shadow(shadow),
        Change::Soft(soft) => plain.soft(soft),
        Change::Hidden(hidden) => plain.hidden(hidden),
        Change::Disable => plain.enabled(false),
        Change::Redeclare => LimiterSettings::declaring(Limiter::sliding_window(
            spec.name,
            1,
            Duration::from_secs(60),
        )),
        Change::OnFailure(setting) => {
            let word = match setting {
                OnFailure::Closed => "closed",
                OnFailure::Open => "open",
                OnFailure::Local => "local",
            };
            serde_json::from_value(json!({ "on_failure": word })).unwrap()
        }
    }
}
