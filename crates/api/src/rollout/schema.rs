//! The rules by which the API server refuses a rollout. `haulout-k8s` repeats them, for objects stored under a laxer
//! schema, and adds those that CEL cannot afford: cycles, globs and comparing quantities.
//!
//! Each rule sits as deep as it can. The server skips a rule whose part of the object is unchanged, so a rollout that
//! was stored with a fault can still be edited and deleted. It can also be given a status, though not on 1.32.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrBool, ValidationRule,
};
use kube::Resource;

use super::Skyhook;
use crate::keys::NAME_LIMIT;

pub(crate) fn with_rules(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let allows_tags = crd.spec.names.kind == Skyhook::kind(&());
    for root in crd.spec.versions.iter_mut().filter_map(|v| v.schema.as_mut()?.open_api_v3_schema.as_mut()) {
        for (path, rule) in rollout_rules().into_iter().chain(package_rules(allows_tags)) {
            let field = path.split_terminator('.').try_fold(&mut *root, child).expect("a rule's path is in the schema");
            field.x_kubernetes_validations.get_or_insert_default().push(rule);
        }
    }
    crd
}

/// A property, or with `*` the values of a map.
fn child<'a>(schema: &'a mut JSONSchemaProps, name: &str) -> Option<&'a mut JSONSchemaProps> {
    match (name, &mut schema.additional_properties) {
        ("*", Some(JSONSchemaPropsOrBool::Schema(values))) => Some(values),
        _ => schema.properties.as_mut()?.get_mut(name),
    }
}

fn rule(holds: &str, message: &str) -> ValidationRule {
    ValidationRule { rule: holds.to_owned(), message: Some(message.to_owned()), ..Default::default() }
}

/// `holds` for each `key` of `map`. The `%s` in `message` becomes the first key for which it does not.
fn for_keys(map: &str, holds: &str, message: &str) -> ValidationRule {
    // The server cannot estimate the cost of `+` on a key, but it can that of `format`.
    let naming = format!("'{message}'.format([{map}.filter(key, !({holds}))[0]])");
    let plain = rule(&format!("{map}.all(key, {holds})"), &message.replace("%s", "<name>"));
    ValidationRule { message_expression: Some(naming), ..plain }
}

fn rollout_rules() -> Vec<(&'static str, ValidationRule)> {
    let limit = NAME_LIMIT;
    let name_fits = rule(
        &format!("oldSelf.hasValue() || size(self.metadata.name) <= {limit}"),
        &format!("the name does not fit in node keys; use at most {limit} characters"),
    );
    let one_pace = rule(
        "!has(self.deploymentPolicy) || self.deploymentPolicy == '' || !has(self.interruptionBudget) \
         || !(has(self.interruptionBudget.count) || has(self.interruptionBudget.percent))",
        "it has both deploymentPolicy and interruptionBudget; remove one",
    );
    let one_budget = rule("!has(self.count) || !has(self.percent)", "it has both count and percent; remove one");
    let names = for_keys(
        "self",
        "key.matches('^[a-z][-a-z0-9]{0,41}[a-z]$')",
        "package %s: name it with 2 to 43 lower-case letters, digits and dashes, starting and ending with a letter",
    );
    let own_names = for_keys(
        "self",
        "!has(self[key].name) || self[key].name == '' || self[key].name == key",
        "package %s: its name differs from its key; remove the name",
    );
    let dependencies = for_keys(
        "self",
        "!has(self[key].dependsOn) \
         || self[key].dependsOn.all(d, d != key && d in self && self[d].version == self[key].dependsOn[d])",
        "package %s: dependsOn must name other packages of this rollout, at their versions; fix it, or add them",
    );
    vec![
        ("", ValidationRule { optional_old_self: Some(true), ..name_fits }),
        ("spec", one_pace),
        ("spec.interruptionBudget", one_budget),
        ("spec.packages", names),
        ("spec.packages", own_names),
        ("spec.packages", dependencies),
    ]
}

fn package_rules(allows_tags: bool) -> Vec<(&'static str, ValidationRule)> {
    let (number, suffix) = ("[0-9]+", "[-0-9A-Za-z]+([.][-0-9A-Za-z]+)*");
    let version = rule(
        &format!("self.matches('^v?{number}([.]{number}([.]{number}(-{suffix})?([+]{suffix})?)?)?$')"),
        "it is not a semantic version; write it like 1.2.3",
    );
    let config_keys = for_keys(
        "self",
        "size(key) <= 253 && key.matches('^[-._a-zA-Z0-9]+$') && key != '.' && !key.startsWith('..')",
        "%s is not a file name; use at most 253 letters, digits, dashes, underscores and dots",
    );
    let mut patterns = for_keys(
        "self.configInterrupts",
        "key.contains('*') || has(self.configMap) && key in self.configMap",
        "configInterrupts has %s, which matches no configMap key; fix or remove it",
    );
    patterns.rule.insert_str(0, "!has(self.configInterrupts) || ");
    // NodeWright stores an unset amount as zero.
    let given = ["cpuRequest", "cpuLimit", "memoryRequest", "memoryLimit"]
        .map(|field| format!("has(self.{field}) && self.{field} != 0 && self.{field} != '0'"));
    let resources = rule(
        &format!("size([{}].filter(given, given)) in [0, 4]", given.join(", ")),
        "set all of cpuRequest, cpuLimit, memoryRequest and memoryLimit above zero, or none",
    );
    let uninstall = rule("self.enabled || !self.apply", "uninstall.apply needs uninstall.enabled; set both");
    let mut rules = vec![
        ("spec.packages.*", patterns),
        ("spec.packages.*.version", version),
        ("spec.packages.*.image", rule(r"!self.matches(r'\s')", "the image has whitespace; remove it")),
        ("spec.packages.*.configMap", config_keys),
        ("spec.packages.*.resources", resources),
        ("spec.packages.*.uninstall", uninstall),
    ];
    if !allows_tags {
        let message = "the image has a tag or digest; use version or containerSHA instead";
        rules.push(("spec.packages.*.image", rule("!self.matches('@|:[^/]*$')", message)));
    }
    rules
}
