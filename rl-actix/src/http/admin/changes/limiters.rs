//! Changes to a limiter, for every caller.

use serde::Deserialize;
use serde_json::{Value, json};

use super::task::{Task, from_keys};
use crate::{
    Limiter, LimiterSettings, Settings,
    control::{Layers, limiter_part},
    http::admin::{
        Problem,
        limiters::{Keys, keys_of, whole},
        time,
    },
    settings::{Moment, Program},
};

/// The keys that say which limiter it is. Only a declaration has them, and only for good.
const IDENTITY: [&str; 3] = ["algorithm", "period", "global"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct EditLimiter {
    limiter: String,
    /// The keys to change. Null takes one back.
    settings: Keys,
    seconds: Option<u64>,
    until: Option<Moment>,
}

pub(super) async fn edit(task: &Task, asked: EditLimiter) -> Result<Value, Problem> {
    let until = time::end(task.store(), asked.seconds, asked.until)?;
    let new: LimiterSettings =
        serde_json::from_value(asked.settings.clone().into()).map_err(Problem::invalid)?;
    let declared = match task.context.limiter(&asked.limiter) {
        Err(_) if new.is_declaration() => None,
        known => Some(known?.declared),
    };
    let name = declared.map_or(&*asked.limiter, |limiter| limiter.name);
    let identity = IDENTITY.into_iter().find(|&key| asked.settings.contains_key(key));
    if asked.settings.is_empty() {
        return Err(Problem::invalid("Give at least one key to change in `settings`."));
    } else if let Some((key, _)) = identity.zip(until) {
        return Err(Problem::invalid(format!("`{key}` cannot be changed for a while only.")));
    }
    let edit = task.edit(false, |layers| {
        // A limiter that the published settings declare has nothing beneath them.
        let beneath = declared.filter(|_| layers.published.declared(name).is_none());
        if let Some(key) = identity.filter(|_| beneath.is_some()) {
            return Err(Problem::invalid(format!("The app fixes the `{key}` of `{name}`.")));
        }
        if let Some(misfit) = beneath.and_then(|limiter| new.misfit(&limiter)) {
            return Err(Problem::invalid(misfit));
        }
        let beneath = beneath.map(|limiter| keys_beneath(task, limiter)).unwrap_or_default();
        let (new, mut published) = (keys_of(&new), keys_of(layers.published.for_limiter(name)));
        for key in asked.settings.keys() {
            let part = limiter_part(name, key);
            let was_changed = published.contains_key(key) || layers.timed(&part).is_some();
            layers.end_timed(part.clone());
            match (new.get(key), until) {
                (Some(value), Some(until)) => {
                    let alone = from_keys(Keys::from_iter([(key.clone(), value.clone())]))?;
                    layers.set_timed(part, Settings::new().limiter(name, alone), until);
                }
                (None, Some(_)) => {}
                // Going back leaves no override behind, or the lower layers could never change the key again.
                (value, None) if was_changed && value == beneath.get(key) => {
                    drop(published.remove(key))
                }
                (value, None) => drop(published.insert(key.clone(), value.cloned().into())),
            }
        }
        published.retain(|_, value| !value.is_null());
        let published =
            Some(published).filter(|keys| !keys.is_empty()).map(from_keys).transpose()?;
        layers.published.set_limiter(name, published);
        check_takes_effect(task, layers, name, &new)
    });
    edit.await.map(|()| json!({}))
}

/// The code's limiter ignores a table that declares another limiter of its name, and every override
/// above that table. It also ignores a `limit` beside a key that does not fit. `asked` are the keys that
/// the edit gives a value. One that was only taken back needs no check.
fn check_takes_effect(
    task: &Task,
    layers: &Layers,
    name: &str,
    asked: &Keys,
) -> Result<(), Problem> {
    let (control, published) = (task.store().control(), layers.joined());
    let in_force = published.over(&control.settings().own);
    let Some((table, in_code)) = in_force.for_limiter(name).zip(control.used_limiter(name)) else {
        return Ok(());
    };
    let published = published.for_limiter(name);
    let is_ignored = |key: &String| {
        table.declares_another(&in_code) || (key == "limit" && !table.limit_fits(&in_code))
    };
    let has_ignored =
        keys_of(published).keys().any(|key| asked.contains_key(key) && is_ignored(key));
    let Some(misfit) = table.misfit(&in_code).filter(|_| has_ignored) else { return Ok(()) };
    let place = match published.and_then(|it| it.misfit(&in_code)).as_ref() == Some(&misfit) {
        true => "the published settings",
        false => "this replica's own settings",
    };
    Err(Problem::invalid(format!(
        "The app's `{name}` would ignore this change. In {place}, {misfit}."
    )))
}

/// The limiter as the code and this replica's own settings have it.
fn keys_beneath(task: &Task, declared: Limiter) -> Keys {
    let own = &task.store().control().settings().own;
    whole(own.declared(declared.name).unwrap_or(declared), own)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Shadow {
    limiter: String,
    shadow: bool,
}

pub(super) async fn shadow(
    task: &Task,
    Shadow { limiter, shadow }: Shadow,
) -> Result<Value, Problem> {
    let settings = keys_of(json!({ "shadow": shadow }));
    edit(task, EditLimiter { limiter, settings, seconds: None, until: None }).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct UndoLimiter {
    limiter: String,
    #[serde(default)]
    only_temporary: bool,
}

pub(super) async fn undo(task: &Task, asked: UndoLimiter) -> Result<Value, Problem> {
    let name = task.context.limiter(&asked.limiter)?.declared.name;
    let edit = task.edit(false, |layers| {
        if asked.only_temporary {
            end_timed(layers, name);
            return Ok(());
        }
        match spender(task, layers, name).filter(|_| layers.published.declared(name).is_some()) {
            Some(rule) => {
                Err(Problem::invalid(format!("The rule `{rule}` still applies `{name}`.")))
            }
            None => {
                forget(layers, name);
                Ok(())
            }
        }
    });
    edit.await.map(|()| json!({}))
}

fn end_timed(layers: &mut Layers, name: &str) {
    let parts = Vec::from_iter(layers.timed_keys(name).map(|(key, _)| limiter_part(name, key)));
    parts.into_iter().for_each(|part| layers.end_timed(part));
}

/// Leaves nothing of the limiter in the fleet's settings.
pub(super) fn forget(layers: &mut Layers, name: &str) {
    end_timed(layers, name);
    layers.published.set_limiter(name, None);
}

/// The name of a rule of any layer that spends the limiter.
pub(super) fn spender(task: &Task, layers: &Layers, limiter: &str) -> Option<String> {
    let all = [layers.joined(), layers.published.clone(), task.store().control().beneath_fleet()];
    let mut rules = all.iter().flat_map(Settings::rules);
    let found =
        rules.find(|(.., rule)| rule.spent().any(|name| name.eq_ignore_ascii_case(limiter)));
    found.map(|(_, name, _)| name.to_owned())
}
