//! Runs the health checks of `examples/gitops` by the rules of Argo CD and of Flux.

use std::io::ErrorKind;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use haulout_rules::{Expression, Scope};
use haulout_sandbox::{Object, skip_outside_ci};
use serde_json::Value;

use super::example;

#[derive(Clone, Copy, Debug)]
pub enum Argo {
    Healthy,
    Progressing,
    Suspended,
    Degraded,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flux {
    Current,
    InProgress,
    Failed,
}

pub fn assert_health(object: &Object, argo: Argo, flux: Flux) -> Result<()> {
    assert_eq!(by_flux(object)?, flux, "{object:?}");
    match by_argo(object)? {
        Some(health) => assert_eq!(health, format!("{argo:?}"), "{object:?}"),
        None => skip_outside_ci("Argo CD's health checks need lua5.1"),
    }
    Ok(())
}

/// `None` if Lua is not installed.
fn by_argo(object: &Object) -> Result<Option<String>> {
    let (group, _) = object.text("/apiVersion").split_once('/').context("the kind has no group")?;
    let key = format!("resource.customizations.health.{group}_{}", object.text("/kind"));
    let settings = example("argocd-health.yaml")?;
    let script = settings[0]["data"][&key].as_str().with_context(|| format!("there is no {key}"))?;
    // Argo CD opens neither the string library nor the mathematical one.
    let program = format!(
        "getmetatable('').__index, string, math = nil\nobj = {}\nio.write((function()\n{script}\nend)().status)",
        to_lua(object),
    );
    let output = match Command::new("lua5.1").args(["-e", &program]).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        output => output?,
    };
    ensure!(output.status.success(), "{key}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(Some(String::from_utf8(output.stdout)?))
}

fn to_lua(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(", "));
    match value {
        Value::Null => "nil".to_owned(),
        Value::Array(items) => table(items.iter().map(to_lua).collect()),
        Value::Object(fields) => table(fields.iter().map(|(key, it)| format!("[{key:?}] = {}", to_lua(it))).collect()),
        plain => plain.to_string(),
    }
}

fn by_flux(object: &Object) -> Result<Flux> {
    let kustomization = Object::from(example("flux.yaml")?.pop().context("flux.yaml is empty")?);
    let is_for_it = |check: &&Value| ["apiVersion", "kind"].iter().all(|field| check[field] == object[field]);
    let check = kustomization.items("/spec/healthCheckExprs").iter().find(is_for_it).context("it has no check")?;
    // With no status an expression fails, and Flux goes on waiting.
    if object["status"].is_null() {
        return Ok(Flux::InProgress);
    }
    // Flux makes this comparison before it evaluates anything.
    if object["status"]["observedGeneration"].is_i64() && !object.is_observed() {
        return Ok(Flux::InProgress);
    }
    let variables = ["metadata", "spec", "status"];
    let mut scope = variables.iter().fold(Scope::default(), |scope, name| scope.with_object(name, &object[name]));
    for (field, verdict) in [("inProgress", Flux::InProgress), ("failed", Flux::Failed), ("current", Flux::Current)] {
        let Some(text) = check[field].as_str() else { continue };
        let holds = Expression::compile(text, &variables).and_then(|expression| expression.holds(&mut scope));
        if holds.map_err(|error| anyhow!("{field}: {error}"))? {
            return Ok(verdict);
        }
    }
    Ok(Flux::InProgress)
}
