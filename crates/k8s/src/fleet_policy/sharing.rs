//! From a policy's topology and job rules to the planner's terms.

use easy_ext::ext;
use haulout_api::duration;
use haulout_api::fleet_policy::{Jobs, Topology};
use haulout_planner as planner;

use super::judge::check_mark;

#[ext(TopologyExt)]
impl Topology {
    pub(super) fn convert(&self) -> Result<planner::Topology, String> {
        check_mark("topology", &self.key, "")?;
        let max_domains = self.max_domains.map(|most| usize::try_from(most).unwrap_or_default().max(1));
        Ok(planner::Topology { key: self.key.clone(), max_domains, whole: self.whole_domain })
    }
}

#[ext(JobsExt)]
impl Jobs {
    pub(super) fn convert(&self) -> Result<planner::JobRules, String> {
        Ok(planner::JobRules {
            prefer_idle: self.prefer_idle,
            together: self.together,
            notice: duration::parse_optional("jobs.notice", self.notice.as_ref())?.unwrap_or_default(),
            fault_notice: duration::parse_optional("jobs.faultNotice", self.fault_notice.as_ref())?.unwrap_or_default(),
            deadline: duration::parse_optional("jobs.deadline", self.deadline.as_ref())?,
            ignore_autoscaler_marks: self.ignore_autoscaler_annotations,
        })
    }
}
