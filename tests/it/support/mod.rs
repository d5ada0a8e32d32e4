//! What the tests share. Helpers panic rather than return errors.

mod account;
mod app;
mod cluster;
mod collector;
mod feed;
mod fleet;
mod issuer;
mod operator;
mod parents;
mod population;
#[path = "../../../src/testing/process_group.rs"]
mod process_group;
mod proxy;
mod relay;
mod runs;
mod senders;
mod served_cache;
mod server;
mod source;
mod tap;
mod tenants;
mod wait;

pub use account::{Account, rule};
pub use app::{App, app_crd};
pub use cluster::{Cluster, private_plane_permit};
pub use feed::FeedReader;
pub use fleet::{Fleet, LONG_LEASE, SHORT_LEASE, all_idle};
pub use issuer::{SigningKey, TestIssuer};
pub use operator::{Operator, Served};
pub use parents::{Namespaced, assert_has, controllers, manifest, resource, resource_with};
pub(crate) use process_group::{Process, ProcessGroup};
pub use proxy::{Proxy, api_server_address};
pub use relay::Relay;
pub use runs::{Runs, config_of};
pub use senders::{SECRET, WRONG_SECRET, Webhook, hmac_sha256, receiver, with_settings};
pub use served_cache::checkpoint_in;
pub use server::{Reply, Server, ServerBuilder, http_client};
pub use source::{Received, Source};
pub use tap::Tap;
pub use tenants::{changes, deployment, pod_template};
pub use wait::{DEADLINE, eventually, eventually_eq, eventually_some};
