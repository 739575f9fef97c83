//! What the person and the operator may do, by access reviews.

use futures::{StreamExt, TryStreamExt, stream};
use haulout_api::keys::NODEWRIGHT_LEASE;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec, SubjectAccessReview,
    SubjectAccessReviewSpec,
};
use kube::api::PostParams;
use kube::{Api, Client};

use super::operator::Installations;
use super::{Finding, Severity};

const REVIEWS_AT_ONCE: usize = 16;

/// Verbs, a group and resources. The lists are split at spaces, and a resource may be `plural/subresource` or
/// `plural:name`.
type Rule = (&'static str, &'static str, &'static str);

/// In the cluster, and in the operator's namespace.
struct Rights(&'static [Rule], &'static [Rule]);

const HAULOUT: &str = "haulout.dev";
const JANITOR: &str = "janitor.dgxc.nvidia.com";
const SENTINEL: &str = "nvsentinel.dgxc.nvidia.com";
const VALIDATION: &str = "nvsentinel.nvidia.com";
const MAINTENANCE: &str = "maintenance.nvidia.com";
const NODEWRIGHT: &str = "nodewright.nvidia.com";
const SKYHOOK: &str = "skyhook.nvidia.com";
const LEASES: &str = "coordination.k8s.io";

/// What the operator watches, and so does anybody who looks over its shoulder.
const WATCHING: Rights = Rights(
    &[
        ("list watch", "", "nodes pods"),
        ("list watch", HAULOUT, "fleetpolicies hardwarerepairs incidents nodehealths nodeholds nodereports"),
        ("list watch", JANITOR, "rebootnodes terminatenodes gpuresets"),
        ("list watch", SENTINEL, "externalremediationrequests maintenancerequests"),
        ("list watch", VALIDATION, "validationrequests"),
        ("list watch", NODEWRIGHT, "nodewrights deploymentpolicies"),
        ("list watch", SKYHOOK, "skyhooks deploymentpolicies"),
        ("list watch", "apps", "deployments"),
    ],
    &[("list watch", "", "configmaps")],
);

const ACTING: Rights = Rights(
    &[
        ("patch", "", "nodes"),
        ("create patch delete", HAULOUT, "nodeholds hardwarerepairs"),
        ("create patch", HAULOUT, "nodereports"),
        ("create", JANITOR, "rebootnodes"),
        ("create delete", SENTINEL, "maintenancerequests"),
        ("create", VALIDATION, "validationrequests"),
        ("patch", NODEWRIGHT, "nodewrights"),
        ("patch", SKYHOOK, "skyhooks"),
    ],
    &[],
);

/// A cluster test holds this to the chart's roles.
const OPERATING: Rights = Rights(
    &[
        ("get patch delete", "", "nodes pods"),
        ("patch", "", "nodes/status"),
        ("create", "", "pods/eviction"),
        ("get create update", "", "events"),
        ("list", "", "serviceaccounts"),
        ("get", "", "namespaces:kube-system"),
        ("create", "authorization.k8s.io", "subjectaccessreviews"),
        ("get", HAULOUT, "nodehealths"),
        ("get delete", HAULOUT, "nodeholds hardwarerepairs"),
        ("update patch", HAULOUT, "fleetpolicies/status"),
        ("get create update", HAULOUT, "nodereports"),
        ("get create update patch delete", HAULOUT, "incidents"),
        ("get list watch create patch delete", HAULOUT, "nodehistories"),
        ("update", HAULOUT, "nodeholds/status hardwarerepairs/status"),
        ("get delete", VALIDATION, "validationrequests"),
        ("update", VALIDATION, "validationrequests/status"),
        ("get list watch patch delete", MAINTENANCE, "nodemaintenances"),
        ("update", MAINTENANCE, "nodemaintenances/status"),
        ("get create delete", JANITOR, "rebootnodes terminatenodes gpuresets"),
        ("update", JANITOR, "rebootnodes/status terminatenodes/status gpuresets/status"),
        ("get create delete", SENTINEL, "externalremediationrequests"),
        ("update", SENTINEL, "externalremediationrequests/status"),
        ("patch", SENTINEL, "maintenancerequests maintenancerequests/status"),
        ("patch", NODEWRIGHT, "nodewrights"),
        ("update", NODEWRIGHT, "nodewrights/status"),
        ("patch", SKYHOOK, "skyhooks"),
        ("update", SKYHOOK, "skyhooks/status"),
    ],
    &[
        ("create", "", "pods"),
        ("get create update delete", "", "configmaps"),
        ("get", "", "secrets pods/log"),
        ("create", LEASES, "leases"),
        ("get update", LEASES, "leases:haulout"),
    ],
);

const RIVAL_LEASE: Rights = Rights(&[("list watch", LEASES, "leases")], &[]);
const HUB: Rights = Rights(&[("create", "authentication.k8s.io", "tokenreviews")], &[]);

impl Rights {
    fn each(&self, namespace: &str) -> Vec<ResourceAttributes> {
        let rules = self.0.iter().map(|rule| (rule, None)).chain(self.1.iter().map(|rule| (rule, Some(namespace))));
        let mut all = Vec::new();
        for ((verbs, group, resources), namespace) in rules {
            for resource in resources.split(' ') {
                let part = |separator| resource.split_once(separator).map(|(_, part)| part.to_owned());
                all.extend(verbs.split(' ').map(|verb| ResourceAttributes {
                    verb: Some(verb.to_owned()),
                    group: Some((*group).to_owned()),
                    resource: resource.split(['/', ':']).next().map(str::to_owned),
                    subresource: part('/'),
                    name: part(':'),
                    namespace: namespace.map(str::to_owned),
                    ..ResourceAttributes::default()
                }));
            }
        }
        all
    }
}

/// Such as `update nodeholds.haulout.dev/status`.
fn describe(right: &ResourceAttributes) -> String {
    let ResourceAttributes { verb, resource, group, subresource, namespace, .. } = right;
    let parts = [("", verb), (" ", resource), (".", group), ("/", subresource), (" in ", namespace)];
    parts
        .iter()
        .filter_map(|(lead, part)| Some(format!("{lead}{}", part.as_ref().filter(|it| !it.is_empty())?)))
        .collect()
}

/// One `finding` for each right that `is_allowed` denies.
async fn review(
    rights: Vec<ResourceAttributes>,
    finding: Finding,
    is_allowed: impl AsyncFn(ResourceAttributes) -> kube::Result<bool>,
) -> kube::Result<Vec<Finding>> {
    let (finding, is_allowed) = (&finding, &is_allowed);
    let reviews = stream::iter(rights).map(|right| async move {
        let lack = finding.clone().about(describe(&right));
        is_allowed(right).await.map(|is_allowed| (!is_allowed).then_some(lack))
    });
    Ok(reviews.buffered(REVIEWS_AT_ONCE).try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}

pub async fn yours(client: &Client, namespace: &str) -> Vec<Finding> {
    let api = Api::<SelfSubjectAccessReview>::all(client.clone());
    let is_allowed = async |right| {
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(right), ..Default::default() };
        let review = api.create(&PostParams::default(), &SelfSubjectAccessReview { spec, ..Default::default() }).await;
        review.map(|review| review.status.is_some_and(|status| status.allowed))
    };
    let remedy = |role| format!("Ask to be bound to the ClusterRole and the Role haulout-{role}");
    let blind = Finding::problem("you lack rights that `status`, `why` and the rest need", remedy("viewer"));
    let idle = Finding::note("you lack rights that the commands which act need", remedy("responder"));
    let watching = [WATCHING, RIVAL_LEASE].iter().flat_map(|rights| rights.each(namespace)).collect();
    match tokio::try_join!(review(watching, blind, &is_allowed), review(ACTING.each(namespace), idle, &is_allowed)) {
        Ok((watching, acting)) => [watching, acting].concat(),
        Err(error) => vec![Finding::unanswered("ask what you may do", error)],
    }
}

pub async fn operators(client: &Client, namespace: &str, installations: &Installations) -> Vec<Finding> {
    let found = match installations {
        Ok(all) => all.iter().find(|it| it.namespace == namespace),
        Err(unanswered) => return vec![unanswered.clone()],
    };
    let Some(installation) = found else {
        let cause = format!("the namespace {namespace} has no Deployment of the operator, so its account is not known");
        return vec![Finding::new(Severity::Skipped, cause, "If it runs outside the cluster, look for 403 in its log")];
    };
    let account = &installation.service_account;
    let api = Api::<SubjectAccessReview>::all(client.clone());
    let is_allowed = async |right| {
        let groups = ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")]
            .map(str::to_owned);
        let spec = SubjectAccessReviewSpec {
            user: Some(format!("system:serviceaccount:{namespace}:{account}")),
            groups: Some(groups.into()),
            resource_attributes: Some(right),
            ..Default::default()
        };
        let review = api.create(&PostParams::default(), &SubjectAccessReview { spec, ..Default::default() }).await;
        review.map(|review| review.status.is_some_and(|status| status.allowed))
    };
    let other_operator = RIVAL_LEASE.each(namespace).into_iter();
    let other_operator =
        other_operator.map(|right| ResourceAttributes { name: Some(NODEWRIGHT_LEASE.to_owned()), ..right });
    let needed = [WATCHING, OPERATING].into_iter().chain(installation.has_hub.then_some(HUB));
    let needed = needed.flat_map(|rights| rights.each(namespace)).chain(other_operator).collect();
    let cause = format!("the operator's ServiceAccount {account} lacks rights");
    let remedy = "Run `helm upgrade` with the operator's release of the chart, which restores its roles";
    let reviewed = review(needed, Finding::problem(cause, remedy), is_allowed).await;
    reviewed.unwrap_or_else(|error| vec![Finding::unanswered("ask what the operator's ServiceAccount may do", error)])
}
