//! Label and annotation keys: ours, NodeWright's and NVSentinel's.

/// Every annotation, taint and condition of a Node that begins with this is ours, and so is every such finalizer.
/// `haulout cleanup` removes them all.
pub const OWN_PREFIX: &str = "haulout.dev/";

pub const RECORD: &str = "haulout.dev/record";
/// The claims that have a node out, and the keys of the taints that we have put on it. The admission policy reads them.
pub const HELD_BY: &str = "haulout.dev/held-by";
pub const HELD_TAINTS: &str = "haulout.dev/held-taints";
/// Why `haulout cleanup` has left a node as it was.
pub const KEPT_OUT: &str = "haulout.dev/kept-out";
pub const ROLLOUT_HISTORY: &str = "haulout.dev/rollouts";
pub const RESUME: &str = "haulout.dev/resume";
/// Lists the only rollouts to resume, with commas between.
pub const RESUME_ROLLOUTS: &str = "haulout.dev/resume-rollouts";
/// These list rollouts too: those whose checks are to run now, and those to be applied again where they have drifted.
pub const VERIFY: &str = "haulout.dev/verify";
pub const REAPPLY: &str = "haulout.dev/reapply";
/// The user behind a hold or a request, the one who is about to delete a hold, and the one who has uncordoned a Node.
pub const REQUESTED_BY: &str = "haulout.dev/requested-by";
pub const RELEASED_BY: &str = "haulout.dev/released-by";
pub const CANCELLED_BY: &str = "haulout.dev/cancelled-by";
/// How many characters of a user's name are kept.
pub const USER_LIMIT: usize = 128;
pub const ACTION: &str = "haulout.dev/action";
pub const INCIDENT: &str = "haulout.dev/incident";
pub const ATTEMPT: &str = "haulout.dev/attempt";
pub const CHANGED_KEYS: &str = "haulout.dev/changed-keys";
pub const NODE: &str = "haulout.dev/node";
/// On a test's pod: the run that it shares with others, and the containers that its template has.
pub const TEST_GROUP: &str = "haulout.dev/test-group";
pub const TEST_CONTAINERS: &str = "haulout.dev/test-containers";
/// On other people's pods.
pub const PREFLIGHT: &str = "haulout.dev/preflight";
pub const EVICT_AT: &str = "haulout.dev/evict-at";
pub const JOB: &str = "haulout.dev/job";
/// On rollouts.
pub const CURES: &str = "haulout.dev/cures";
pub const JOB_DEADLINE: &str = "haulout.dev/job-deadline";
pub const EXPECTS: &str = "haulout.dev/expects";
pub const VERIFY_EVERY: &str = "haulout.dev/verify-every";
pub const REAPPLY_ON_DRIFT: &str = "haulout.dev/reapply-on-drift";
/// A digest of the packages that a policy has rolled back, so that it does so only once.
pub const ROLLED_BACK: &str = "haulout.dev/rolled-back";

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const APP_NAME: &str = "app.kubernetes.io/name";
pub const HAULOUT: &str = "haulout";

/// The Lease that a live NodeWright operator holds.
pub const NODEWRIGHT_LEASE: &str = "3c22c1ae.nvidia.com";
pub const AUTO_TAINT: &str = "autoTaint_";
pub const RUNTIME_CORDON: &str = "runtimeRequiredCordon";
pub const BOOTSTRAPPED: &str = "bootstrapped";
pub const BOOTSTRAPPED_AT: &str = "bootstrappedAt";

/// Of a rollout's name. The name part of a key has 63 characters, and `nodeState_` takes ten of them.
pub const NAME_LIMIT: usize = 53;

pub mod nvsentinel {
    pub const STATE: &str = "dgxc.nvidia.com/nvsentinel-state";
    pub const LABEL_PREFIX: &str = "k8saas.nvidia.com/";
    pub const NODE_NAME: &str = "nvsentinel.nvidia.com/node-name";
    /// On a pod.
    pub const DEVICES: &str = "dgxc.nvidia.com/devices";

    pub const EVENTS: &str = "quarantineHealthEvent";
    pub const IS_CORDONED: &str = "quarantineHealthEventIsCordoned";
    pub const CORDON_PRE_EXISTING: &str = "quarantineHealthEventCordonPreExisting";
    pub const APPLIED_TAINTS: &str = "quarantineHealthEventAppliedTaints";
    pub const APPLIED_LABELS: &str = "quarantineHealthEventAppliedLabels";
    pub const UNTAINTED_MANUALLY: &str = "quarantinedNodeUntaintedManually";
    pub const UNCORDONED_MANUALLY: &str = "quarantinedNodeUncordonedManually";
    pub const REMEDIATION: &str = "latestFaultRemediationState";
    pub const ANNOTATIONS: [&str; 8] = [
        EVENTS,
        IS_CORDONED,
        CORDON_PRE_EXISTING,
        APPLIED_TAINTS,
        APPLIED_LABELS,
        UNTAINTED_MANUALLY,
        UNCORDONED_MANUALLY,
        REMEDIATION,
    ];
}

/// `text` as a label value: other characters become `-`, and a long one is shortened with a hash.
pub fn label_value(text: &str) -> String {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let mut value: String = text.chars().map(|c| if is_allowed(c) { c } else { '-' }).collect();
    if value.len() > 63 {
        value = format!("{}-{}", &value[..52], haulout_health::digest([text]));
    }
    value.trim_matches(|c: char| !c.is_ascii_alphanumeric()).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_becomes_a_valid_label_value() {
        assert_eq!(label_value("tuning-1.0.0+build.5"), "tuning-1.0.0-build.5");
        assert_eq!(label_value("/é/"), "");
        let (a, b) = (label_value(&"a".repeat(100)), label_value(&"a".repeat(101)));
        assert_eq!(a.len(), 63);
        assert_ne!(a, b);
    }
}
