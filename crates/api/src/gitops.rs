//! Which objects come from a Git repository.

use kube::api::ObjectMeta;

/// Each tool, the keys with which it marks what it has applied, and its field managers.
const GITOPS: [(&str, &[&str], &[&str]); 2] = [
    (
        "Argo CD",
        &["argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance"],
        &["argocd-controller", "argocd-application-controller"],
    ),
    (
        "Flux",
        &["kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name"],
        &["kustomize-controller", "helm-controller"],
    ),
];

/// The tool that would undo an edit of the object's spec, or create the object again if it were deleted.
pub fn owner(metadata: &ObjectMeta) -> Option<&'static str> {
    let marks = || metadata.labels.iter().chain(&metadata.annotations);
    let managers = || metadata.managed_fields.iter().flatten().filter_map(|entry| entry.manager.as_deref());
    let owner = GITOPS.into_iter().find(|(_, keys, names)| {
        keys.iter().any(|key| marks().any(|all| all.contains_key(*key))) || managers().any(|it| names.contains(&it))
    });
    owner.map(|(name, ..)| name)
}
