//! `doorbell.yaml`: its shape, its rules, and the library calls that it stands for.
//!
//! Each section has a file with its type and a `check`. Serde finds what is wrong with the shape; `check`
//! reports the rest to [`Problems`] under a [`Key`], and both come out with a file and a line.

mod access;
mod annotate;
mod controller;
mod declare;
mod election;
mod hook;
mod lines;
mod load;
mod permissions;
mod problems;
mod receiver;
mod resource;
mod scalars;
mod template;
#[cfg(test)]
mod tests;
mod traces;

use std::net::Ipv4Addr;

use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use self::controller::Controller;
pub(crate) use self::permissions::{Permissions, Served, Target};
pub(crate) use self::problems::{Key, Problems};
pub(crate) use self::resource::{Resource, Role, is_dns_label};
use self::scalars::or_empty;
pub(crate) use self::scalars::{Address, Duration, FilePath, Size};

/// The configuration of a Doorbell server.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a map of settings")]
pub(crate) struct Config {
    /// Where the HTTP API listens; `127.0.0.1:8080` by default. Beyond loopback it needs `auth`.
    #[serde(default = "default_listen")]
    pub(crate) listen: Address,
    /// A second port, which serves `/webhooks/*` and nothing else.
    pub(crate) webhook_listen: Option<Address>,
    /// Serve HTTPS.
    pub(crate) tls: Option<access::Tls>,
    /// Who may call the HTTP API. Without it, anyone on this machine.
    pub(crate) auth: Option<access::Auth>,
    /// What one client can take.
    #[serde(default, deserialize_with = "or_empty")]
    pub(crate) limits: access::Limits,
    /// A folder for checkpoints, which let a restart resume its watches.
    pub(crate) state_dir: Option<FilePath>,
    /// How long a shutdown waits for runs to finish; `20s` by default.
    #[serde(default = "Duration::seconds::<20>")]
    pub(crate) drain_timeout: Duration,
    /// Run several replicas, of which one leads.
    pub(crate) leader_election: Option<election::Election>,
    /// Export traces over OTLP.
    traces: Option<traces::Traces>,
    /// Resources that are watched for REST readers alone.
    #[serde(default, deserialize_with = "or_empty")]
    pub(crate) caches: Vec<Resource>,
    /// What is reconciled, and how.
    #[serde(default, deserialize_with = "or_empty")]
    pub(crate) controllers: Vec<Controller>,
    /// Webhooks, and the objects that each concerns.
    #[serde(default, deserialize_with = "or_empty")]
    pub(crate) receivers: Vec<receiver::Receiver>,
}

fn default_listen() -> Address {
    Address((Ipv4Addr::LOCALHOST, 8080).into())
}

impl Config {
    fn check(&self, problems: &mut Problems) {
        let root = Key::default();
        if self.controllers.is_empty() && self.caches.is_empty() {
            problems.add(&root, "there is nothing to do: add `controllers` or `caches`");
        }
        self.check_access(problems);
        if let Some(election) = &self.leader_election {
            election.check(&root.key("leaderElection"), problems);
        }
        if let Some(traces) = &self.traces {
            traces.check(&root.key("traces"), problems);
        }
        let controllers = root.key("controllers");
        problems
            .check_names(&controllers, self.controllers.iter().map(|controller| controller.name.as_str()));
        for (at, controller) in controllers.items(&self.controllers) {
            controller.check(&at, problems);
        }
        let receivers = root.key("receivers");
        problems.check_names(&receivers, self.receivers.iter().map(|receiver| receiver.name.as_str()));
        for (at, receiver) in receivers.items(&self.receivers) {
            receiver.check(&self.controllers, &at, problems);
        }
        let resources = self.resources();
        for (at, role, resource) in &resources {
            resource.check(at, *role, problems);
        }
        resource::check_cache_names(&resources, problems);
    }

    /// Every place that names a resource.
    pub(crate) fn resources(&self) -> Vec<(Key, Role, &Resource)> {
        let root = Key::default();
        let caches = root.key("caches").items(&self.caches).map(|(at, cache)| (at, Role::Cache, cache));
        let controllers = root.key("controllers").items(&self.controllers);
        caches.chain(controllers.flat_map(|(at, controller)| controller.resources(&at))).collect()
    }
}
