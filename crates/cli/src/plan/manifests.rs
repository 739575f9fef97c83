//! Reading the objects of a manifest, as strictly as `kubectl apply` would.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use haulout_api::{FleetPolicy, NodeWright, NodeWrightPolicy, Skyhook, SkyhookPolicy};
use haulout_health::text::one_line;
use haulout_k8s::observer::Proposal;
use haulout_planner::Group;
use kube::api::{ApiResource, DynamicObject};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::merge::applied;
use crate::connection::refusal;

/// Several times what the API server takes in one object.
const MAX_MIB: usize = 16;

/// Reads an object, and notes the fields that its kind does not have.
type Reader = fn(&Value, &mut Vec<String>) -> Result<Proposal>;

pub struct Manifest {
    resource: ApiResource,
    read: Reader,
    name: String,
    object: Value,
}

#[derive(Default)]
pub struct Manifests {
    pub planned: Vec<Manifest>,
    /// The objects of other kinds.
    pub skipped: Vec<String>,
}

fn kinds() -> [(ApiResource, Reader); 5] {
    fn kind<K: Resource<DynamicType = ()>>(read: Reader) -> (ApiResource, Reader) {
        (ApiResource::erase::<K>(&()), read)
    }
    [
        kind::<NodeWright>(|it, unknown| Ok(Proposal::Rollout(Box::new(typed::<NodeWright>(it, unknown)?.into())))),
        kind::<Skyhook>(|it, unknown| Ok(Proposal::Rollout(Box::new(typed::<Skyhook>(it, unknown)?.into())))),
        kind::<FleetPolicy>(|it, unknown| Ok(Proposal::Policy(Box::new(typed(it, unknown)?)))),
        kind::<NodeWrightPolicy>(|it, unknown| {
            let policy: NodeWrightPolicy = typed(it, unknown)?;
            Ok(Proposal::Deployment(Group::NodeWright, policy.name_any(), Box::new(policy.spec.0)))
        }),
        kind::<SkyhookPolicy>(|it, unknown| {
            let policy: SkyhookPolicy = typed(it, unknown)?;
            Ok(Proposal::Deployment(Group::Skyhook, policy.name_any(), Box::new(policy.spec.0)))
        }),
    ]
}

fn typed<K: DeserializeOwned>(object: &Value, unknown: &mut Vec<String>) -> Result<K> {
    let mut note = |path: serde_ignored::Path| unknown.push(path.to_string().replace(".?", ""));
    let read = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(object, &mut note));
    unknown.retain(|path| path != "apiVersion" && path != "kind");
    read.map_err(|error| anyhow!("{}", one_line(&error.to_string(), 300)))
}

impl Manifests {
    pub fn read(&mut self, path: &Path) -> Result<()> {
        let mut read = || {
            let source: Box<dyn Read> =
                if path == Path::new("-") { Box::new(std::io::stdin()) } else { Box::new(File::open(path)?) };
            let mut bytes = Vec::new();
            source.take(((MAX_MIB as u64) << 20) + 1).read_to_end(&mut bytes)?;
            ensure!(
                bytes.len() <= MAX_MIB << 20,
                "it has more than {MAX_MIB} MiB; give only the rollouts and policies"
            );
            let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
            ensure!(!is_malformed, "it is not UTF-8; save it as that");
            self.parse(&text)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    fn parse(&mut self, text: &str) -> Result<()> {
        let options = serde_saphyr::options! { with_snippet: false };
        let documents: Vec<Value> =
            serde_saphyr::from_multiple_with_options(text, options).map_err(|it| anyhow!("{it}"))?;
        let objects = documents.into_iter().flat_map(|mut document| match document.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => items,
            _ => vec![document],
        });
        for object in objects.filter(|object| !object.is_null()) {
            let field = |pointer: &str| {
                let text = object.pointer(pointer).and_then(Value::as_str).map(|text| one_line(text, 253));
                text.with_context(|| format!("an object has no {}; add it", pointer[1..].replace('/', ".")))
            };
            let (version, kind, name) = (field("/apiVersion")?, field("/kind")?, field("/metadata/name")?);
            match Manifest::new(object, &version, &kind, &name).with_context(|| format!("{kind} {name}"))? {
                Some(manifest) => self.planned.push(manifest),
                None => self.skipped.push(format!("{kind} {name}")),
            }
        }
        Ok(())
    }
}

impl Manifest {
    fn new(object: Value, version: &str, kind: &str, name: &str) -> Result<Option<Self>> {
        let mut alike: Vec<_> = kinds().into_iter().filter(|(it, _)| it.kind.eq_ignore_ascii_case(kind)).collect();
        alike.sort_by_key(|(it, _)| it.api_version != version);
        let Some((resource, read)) = alike.into_iter().next() else { return Ok(None) };
        let ApiResource { api_version, kind: wanted, .. } = &resource;
        ensure!(api_version == version && wanted == kind, "write `kind: {wanted}` and `apiVersion: {api_version}`");
        ensure!(
            haulout_health::names::is_object_name(name),
            "its name may have only lower-case letters, digits, - and ., with a letter or digit at each end"
        );

        // A misspelt budget that was passed over would make the forecast a lie.
        let mut unknown = Vec::new();
        let result = read(&applied(json!({}), object.clone()), &mut unknown);
        if let Some(path) = unknown.first() {
            bail!("there is no field {}; check its spelling and its indentation", one_line(path, 200));
        }
        result.map(|_| Some(Self { resource, read, name: name.to_owned(), object }))
    }

    /// The object that applying it would leave.
    pub async fn resolve(self, client: &Client) -> Result<Proposal> {
        let Self { resource, read, name, object } = self;
        let stored = Api::<DynamicObject>::all_with(client.clone(), &resource).get_opt(&name).await.map_err(refusal);
        let proposal = stored.and_then(|stored| read(&applied(json!(stored), object), &mut Vec::new()));
        proposal.with_context(|| format!("{} {name}", resource.kind))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROLLOUT: &str = "apiVersion: nodewright.nvidia.com/v1alpha1\nkind: NodeWright\nmetadata: {name: a}\nspec:\n";

    fn parsed(text: &str) -> Result<(usize, Vec<String>), String> {
        let mut manifests = Manifests::default();
        manifests.parse(text).map_err(|error| format!("{error:#}"))?;
        Ok((manifests.planned.len(), manifests.skipped))
    }

    #[test]
    fn other_kinds_are_named_and_empty_documents_are_passed_over() {
        let text = format!(
            "---\n---\n{ROLLOUT}  packages: {{}}\n  drainConfig:\n---\napiVersion: v1\nkind: Secret\nmetadata: {{name: b}}\n"
        );
        assert_eq!(parsed(&text), Ok((1, vec!["Secret b".to_owned()])));
    }

    #[test]
    fn a_misspelt_field_or_kind_is_refused_by_name() {
        let error = parsed(&format!("{ROLLOUT}  packages: {{}}\n  interruptionBudget: {{cuont: 1}}\n")).unwrap_err();
        assert!(error.starts_with("NodeWright a: there is no field spec.interruptionBudget.cuont;"), "{error}");
        let error = parsed(&format!("{ROLLOUT}  packages: {{}}\n  priority: high\n")).unwrap_err();
        assert!(error.starts_with("NodeWright a: spec.priority: invalid type"), "{error}");
        let error = parsed(&ROLLOUT.replace("kind: NodeWright", "kind: nodewright")).unwrap_err();
        assert!(error.contains("write `kind: NodeWright`"), "{error}");
    }
}
