//! A cloud's notices of maintenance. Asking for them changes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use haulout_api::fleet_policy::CloudNoticeMonitor;
use haulout_health::Action;
use jiff::Timestamp;
use reqwest::{Request, StatusCode};
use serde::de::DeserializeOwned;

use crate::aws::Health;
use crate::gcp::Logging;
use crate::http::{ErrorBody, Http, Reply};
use crate::retry::Retry;
use crate::{Audit, Environment, Error, excerpt};

/// Of one request that is throttled or meets a server error. The pause between them doubles.
const TRIES: u32 = 3;

/// One maintenance of one instance.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Notice {
    pub instance: String,
    pub start: Timestamp,
    /// The end of its window, from a cloud whose word that it has ended may never come.
    pub deadline: Option<Timestamp>,
    /// When it was completed or cancelled.
    pub ended: Option<Timestamp>,
    pub remedy: Remedy,
    pub metadata: BTreeMap<String, String>,
}

/// What a notice asks of the instance's owner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Remedy {
    #[default]
    Wait,
    Reboot,
    /// Moves the instance to another host, which a reboot does not, and keeps its disks, which a replacement does not.
    StopAndStart,
    Replace,
}

impl Remedy {
    /// A fault's action, and its name if it is a custom one. That has no repair until a policy gives it one.
    pub fn action(self) -> (Action, &'static str) {
        match self {
            Self::Wait => (Action::None, ""),
            Self::Reboot => (Action::RestartVm, ""),
            Self::StopAndStart => (Action::Custom, "STOP_START_VM"),
            Self::Replace => (Action::ReplaceVm, ""),
        }
    }
}

pub struct Notices(Cloud);

enum Cloud {
    Aws(Health),
    Gcp(Logging),
}

impl Notices {
    /// Contacts nobody.
    pub fn new(settings: &CloudNoticeMonitor, environment: Environment) -> Result<Self, Error> {
        crate::install_crypto();
        let no_writes: Audit = Arc::new(|_, _, _| {});
        let http = Http::for_cloud(&Arc::new(environment), &no_writes)?;
        Ok(Self(match (&settings.aws, &settings.gcp) {
            (Some(aws), _) => Cloud::Aws(Health::new(aws, http)?),
            (_, Some(gcp)) => Cloud::Gcp(Logging::new(gcp, http)?),
            _ => return Err(Error::Refused("the policy names no cloud to ask".to_owned())),
        }))
    }

    /// Every notice that has not ended, and at least those that ended after `since`. An answer is whole, or an error.
    pub async fn poll(&mut self, now: Timestamp, since: Timestamp) -> Result<Vec<Notice>, Error> {
        match &mut self.0 {
            Cloud::Aws(health) => health.notices(since).await,
            Cloud::Gcp(logging) => logging.notices(now).await,
        }
    }
}

/// A JSON API that is only read.
pub(crate) trait Service {
    const WHO: &str;

    fn http(&self) -> &Http;

    /// Made anew for each try, since signatures and tokens expire.
    async fn request(&self, method: &str, body: &serde_json::Value) -> Result<Request, Error>;

    fn error_body(&self, reply: &Reply) -> ErrorBody;

    async fn ask<T: DeserializeOwned>(&self, method: &str, body: &serde_json::Value) -> Result<T, Error> {
        let environment = &self.http().environment;
        let mut tries = 0;
        loop {
            let exchange = async { self.http().read(self.request(method, body).await?).await };
            let reply = environment.reading(&format!("asking {}", Self::WHO), exchange).await?;
            if reply.status.is_success() {
                let unreadable =
                    |error| Error::Busy(excerpt(&format!("{}'s answer cannot be read: {error}", Self::WHO)));
                return serde_json::from_slice(&reply.body).map_err(unreadable);
            }
            let error_body = self.error_body(&reply);
            let may_pass = error_body.retry != Retry::Unsaid
                || reply.status == StatusCode::TOO_MANY_REQUESTS
                || reply.status.is_server_error();
            tries += 1;
            if !may_pass || tries == TRIES {
                return Err(Error::Busy(reply.explain(Self::WHO, &error_body)));
            }
            let pause: Duration = environment.time_limit / 40;
            tokio::time::sleep(pause * (1 << tries)).await;
        }
    }
}
