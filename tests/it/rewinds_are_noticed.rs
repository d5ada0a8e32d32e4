//! After an etcd restore no watch complains, yet the caches are put right and everything runs again.

use doorbell::testing::{Part, Snapshot};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use rustix::process::Signal;
use serde_json::json;

use crate::support::{App, Cluster, FeedReader, Runs, Server, eventually, eventually_some};

/// What a restore to the backup leaves.
const BACKED_UP: [&str; 3] = ["deleted", "edited", "untouched"];

struct Scene {
    cluster: Cluster,
    runs: Runs,
    backup: Snapshot,
}

impl Scene {
    /// Takes a backup, and then makes changes that a restore will undo.
    async fn new(cluster: Cluster) -> Self {
        cluster.apply_apps(&BACKED_UP).await;
        cluster.apply::<ConfigMap>("quiet", json!({})).await;
        let backup = cluster.plane().snapshot_etcd().await.unwrap();
        // Far enough that the API server's own writes do not soon make up for the fall.
        pass_revision(&cluster, cluster.plane().etcd_revision().await.unwrap() + 60).await;
        cluster.delete::<App>("deleted").await;
        cluster.apply_app("edited", json!({"colour": "red"})).await;
        cluster.apply_apps(&["lost"]).await;
        Self { cluster, runs: Runs::start().await, backup }
    }

    async fn serve(&self) -> Server {
        let mut controller = self.runs.controller();
        controller["skipUnchangedOnRestart"] = json!(true);
        let quiet = json!({"apiVersion": "v1", "kind": "ConfigMap", "namespaces": ["$NAMESPACE"]});
        let config = json!({"controllers": [controller], "caches": [quiet]}).to_string();
        Server::builder(&self.cluster, &config).state_dir(&self.cluster.path("state")).start().await
    }

    async fn serve_until_settled(&mut self) -> Server {
        let server = self.serve().await;
        self.runs.expect(&server, &["edited", "lost", "untouched"]).await;
        server
    }

    /// With `pass`, then writes until the revision is higher than it ever was. Says whether the API server
    /// was left running: one that lists from its watch cache, as it does on a recent etcd, cannot be.
    async fn restore(&self, restart_api_server: bool, pass: bool) -> bool {
        let plane = self.cluster.plane();
        let highest = plane.etcd_revision().await.unwrap();
        if restart_api_server {
            plane.kill(Part::ApiServer);
        }
        plane.restore_etcd(&self.backup).await.unwrap();
        plane.start_part(Part::ApiServer).await.unwrap();
        let apps = self.cluster.api::<App>();
        let listed = eventually_some("lists work", async || apps.list(&Default::default()).await.ok()).await;
        let lists_the_lost = listed.iter().any(|app| app.metadata.name.as_deref() == Some("lost"));
        if lists_the_lost {
            plane.kill(Part::ApiServer);
            plane.start_part(Part::ApiServer).await.unwrap();
        }
        assert!(plane.etcd_revision().await.unwrap() < highest);
        if pass {
            pass_revision(&self.cluster, highest + 10).await;
        }
        !restart_api_server && !lists_the_lost
    }

    async fn expect_recovery(&mut self, server: &Server) {
        // The ConfigMaps did not change, but one store lies under both kinds.
        for (name, path) in
            [("apps", self.cluster.apps_path()), ("configmaps", self.cluster.config_maps_path())]
        {
            let cache = server.cache(name);
            eventually(&format!("{name} has rewound"), async || cache.count("rewinds").await > 0).await;
            cache.has_objects_of(&self.cluster, &[path]).await;
        }
        self.runs.expect(server, &BACKED_UP).await;
        assert!(server.logs().contains("went back in time"));

        self.cluster.apply_apps(&["new"]).await;
        self.runs.expect(server, &["new"]).await;
        let apps = server.cache("apps");
        apps.has_objects_of(&self.cluster, &[self.cluster.apps_path()]).await;
        assert_eq!((apps.count("rewinds").await, apps.metric("rewinds_total").await), (1, 1.0));
    }
}

/// Writes to a kind that nobody watches.
async fn pass_revision(cluster: &Cluster, revision: u64) {
    for _ in cluster.plane().etcd_revision().await.unwrap()..=revision {
        let name = format!("filler-{:x}", fastrand::u64(..));
        cluster.apply::<Secret>(&name, json!({})).await;
    }
}

/// The API server is left running, so its watch cache replays the lost history and drops new events.
#[tokio::test]
async fn a_running_server_notices_a_fallen_revision() {
    let mut scene = Scene::new(Cluster::private().await).await;
    let server = scene.serve_until_settled().await;
    let mut feed = FeedReader::start(&server, "apps").await;

    scene.restore(false, false).await;

    scene.expect_recovery(&server).await;
    assert_eq!(
        feed.catch_up(&server).await,
        ["DELETED lost", "ADDED deleted", "MODIFIED edited", "ADDED new"]
    );
}

#[tokio::test]
async fn a_server_started_after_a_restore_is_not_fooled_by_a_watch_that_replays_the_lost_history() {
    let mut scene = Scene::new(Cluster::private().await).await;
    let replays = scene.restore(false, false).await;

    let server = scene.serve().await;

    let apps = server.cache("apps");
    eventually("a replay counts as a rewind", async || apps.count("rewinds").await == u64::from(replays))
        .await;
    scene.cluster.apply_apps(&["new"]).await;
    scene.runs.expect(&server, &["deleted", "edited", "new", "untouched"]).await;
    apps.has_objects_of(&scene.cluster, &[scene.cluster.apps_path()]).await;
}

#[tokio::test]
async fn a_running_server_notices_a_restore_whose_revision_has_already_passed_its_own() {
    let mut scene = Scene::new(Cluster::private().await).await;
    let server = scene.serve_until_settled().await;

    // Paused, so that it cannot see the revision while it is low.
    server.signal(Signal::STOP);
    scene.restore(false, true).await;
    server.signal(Signal::CONT);

    scene.expect_recovery(&server).await;
    server.cache("apps").watching().await;
}

#[tokio::test]
async fn a_restore_while_stopped_is_noticed_whether_or_not_the_revision_has_passed() {
    let cluster = Cluster::private().await;
    for pass in [false, true] {
        let mut scene = Scene::new(cluster.sibling().await).await;
        scene.serve_until_settled().await.terminate().await;

        scene.restore(true, pass).await;

        let server = scene.serve().await;
        assert!(server.cache("apps").bookmark().await["resumedFrom"].is_string());
        scene.expect_recovery(&server).await;
    }
}
