//! The janitor's config.yaml, and the janitor-provider's environment. The provider has no ConfigMap.

use haulout_api::fleet_policy::{
    AwsProvider, AzureProvider, GcpProvider, Manual, PluginProvider, Provider, RequestKind,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::migrate::{Draft, Source, Table};

pub const CONTROLLERS: [&str; 3] = ["rebootNodeController", "terminateNodeController", "gpuResetController"];
const REQUESTS: [RequestKind; 3] = [RequestKind::RebootNode, RequestKind::TerminateNode, RequestKind::GPUReset];
const MAX_EXCLUSIONS: usize = 16;

pub fn config(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    let repair = &mut draft.faults.repair;
    let mut global = table.table("global")?;
    let mut nodes = global.table("nodes")?;
    let mut exclusions = nodes.tables("exclusions", MAX_EXCLUSIONS)?;
    nodes.finish();

    let is_manual = global.switch("manualMode")? == Some(true);
    let mut manual = Vec::new();
    for (key, kind) in CONTROLLERS.into_iter().zip(REQUESTS) {
        let mut controller = table.table(key)?;
        if controller.switch("enabled")? != Some(true) {
            repair.disabled_kinds.push(kind);
        }
        manual.push(controller.switch("manualMode")?.unwrap_or(is_manual));
        let own = controller.tables("exclusions", MAX_EXCLUSIONS - exclusions.len())?;
        if !own.is_empty() {
            controller.note("exclusions", "they now apply to every repair");
        }
        exclusions.extend(own);
        controller.finish();
    }
    repair.exclude = exclusions.into_iter().map(exclusion).collect::<Result<_, _>>()?;
    if manual.contains(&true) && manual.contains(&false) {
        table.note("", "manualMode is on for some controllers; a policy has it for all or none, so it is on");
    }

    let scheme = if global.switch("cspProviderInsecure")? == Some(true) { "http" } else { "https" };
    let endpoint = global.given::<String>("cspProviderHost")?.map(|host| format!("{scheme}://{host}"));
    let provider = if manual.contains(&true) {
        Provider { manual: Some(Manual {}), ..Provider::default() }
    } else {
        Provider { plugin: Some(PluginProvider { endpoint, ..PluginProvider::default() }), ..Provider::default() }
    };
    provider.validate().map_err(|error| global.about("cspProviderHost", error))?;
    if provider.plugin.is_some() && !draft.sources.has(super::PROVIDER) {
        global.note("cspProviderHost", KEEP_PLUGIN);
    }
    repair.provider = Some(provider);
    global.finish();
    Ok(())
}

const KEEP_PLUGIN: &str = "Haulout calls janitor-provider as a plug-in, so keep it running. For TLS, set \
                           faults.repair.provider.plugin.caSecret, and let it accept the operator's token";

/// A key that was dropped from a selector would change which nodes are spared.
fn exclusion(mut table: Table) -> Result<LabelSelector, String> {
    let selector =
        LabelSelector { match_labels: table.take("matchLabels")?, match_expressions: table.take("matchExpressions")? };
    let has_others = || table.about("", "it has other keys; use matchLabels or matchExpressions");
    table.is_empty().then_some(selector).ok_or_else(has_others)
}

pub fn provider(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    let cloud: String = table.or_zero("env.CSP")?;
    let earlier = draft.faults.repair.provider.take();
    let mut provider = Provider::default();
    let mut note =
        "Haulout calls the cloud itself, so give the operator's ServiceAccount the provider's cloud identity";
    match cloud.as_str() {
        _ if earlier.as_ref().is_some_and(|earlier| earlier.manual.is_some()) => {
            (provider.manual, note) = (Some(Manual {}), "not used, since the janitor is in manualMode");
        }
        "generic" => note = "a pod of Haulout's reboots the node; the provider's other settings are not carried over",
        "aws" => provider.aws = Some(AwsProvider { region: table.given("env.AWS_REGION")?, ..Default::default() }),
        "gcp" => provider.gcp = Some(GcpProvider { project: table.given("env.GCP_PROJECT")?, ..Default::default() }),
        "azure" => {
            let subscription = table.given("env.AZURE_SUBSCRIPTION_ID")?;
            provider.azure = Some(AzureProvider { subscription, ..Default::default() });
        }
        _ => (provider.plugin, note) = (Some(earlier.and_then(|it| it.plugin).unwrap_or_default()), KEEP_PLUGIN),
    }
    provider.validate().map_err(|error| table.about("", error))?;
    table.note(&format!("CSP={cloud}"), note);
    draft.faults.repair.provider = (provider != Provider::default()).then_some(provider);
    draft.switches.cloud = Some(cloud);
    Ok(())
}
