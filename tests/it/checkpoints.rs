//! A checkpoint saves a list. Whatever is wrong with it costs a warning and a list, and no more.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::support::{Cluster, Runs, Server, checkpoint_in, config_of};

/// Two Apps, and a controller that skips them if it is given the chance.
struct Scene {
    cluster: Cluster,
    runs: Runs,
    config: String,
    state: PathBuf,
}

impl Scene {
    async fn new() -> Self {
        let (cluster, runs) = (Cluster::shared().await, Runs::start().await);
        cluster.apply_apps(&["blog", "shop"]).await;
        let mut controller = runs.controller();
        controller["skipUnchangedOnRestart"] = json!(true);
        Self { state: cluster.path("state"), config: config_of(&controller), cluster, runs }
    }

    /// Starts a server that must make no use of a checkpoint, and checks that it works all the same.
    async fn start_afresh(&mut self, warning: &str) -> Server {
        let server = Server::builder(&self.cluster, &self.config).state_dir(&self.state).start().await;
        self.runs.expect(&server, &["blog", "shop"]).await;
        let apps = server.cache("apps");
        apps.equals(&self.cluster, &[self.cluster.apps_path()]).await;
        let bookmark = apps.bookmark().await;
        assert_eq!(
            json!([bookmark["resumedFrom"], bookmark["lists"], bookmark["rewinds"]]),
            json!([null, 1, 0])
        );
        server.wait_for_log(warning).await;
        server
    }
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[tokio::test]
async fn a_restart_resumes_from_the_stored_version_with_no_list_and_the_files_are_the_owners_alone() {
    let mut scene = Scene::new().await;
    scene.start_afresh("").await.terminate().await;
    assert_eq!(mode(&scene.state), 0o700);
    assert!(fs::read_dir(&scene.state).unwrap().all(|file| mode(&file.unwrap().path()) == 0o600));
    let new = scene.cluster.apply_app("new", json!({})).await;

    let server = Server::builder(&scene.cluster, &scene.config).state_dir(&scene.state).start().await;

    let apps = server.cache("apps");
    assert_eq!(apps.objects().await.len(), 3, "ready means caught up");
    let bookmark = apps.bookmark().await;
    let number = |version: &str| version.parse::<u64>().unwrap();
    assert!(
        number(bookmark["resumedFrom"].as_str().unwrap()) < number(&new.metadata.resource_version.unwrap())
    );
    assert_eq!(bookmark["lists"], 0);
    apps.equals(&scene.cluster, &[scene.cluster.apps_path()]).await;
}

#[tokio::test]
async fn a_damaged_or_newer_checkpoint_is_passed_over_and_then_replaced() {
    let mut scene = Scene::new().await;
    scene.start_afresh("").await.terminate().await;
    let file = checkpoint_in(&scene.state);
    type Harm = fn(&mut Vec<u8>);
    let harms: [(Harm, &str); 4] = [
        (|bytes| bytes.clear(), "damaged"),
        (|bytes| bytes.truncate(bytes.len() / 2), "damaged"),
        (|bytes| *bytes.last_mut().unwrap() ^= 1, "damaged"),
        (|bytes| bytes["doorbell-checkpoint ".len()] = b'9', "newer release"),
    ];
    for (harm, warning) in harms {
        let mut bytes = fs::read(&file).unwrap();
        harm(&mut bytes);
        fs::write(&file, bytes).unwrap();
        scene.start_afresh(warning).await.terminate().await;
    }
}

#[tokio::test]
async fn a_checkpoint_of_another_scope_or_another_cluster_is_passed_over() {
    let (mut ours, mut theirs) = (Scene::new().await, Scene::new().await);
    ours.start_afresh("").await.terminate().await;
    theirs.start_afresh("").await.terminate().await;
    fs::copy(checkpoint_in(&theirs.state), checkpoint_in(&ours.state)).unwrap();
    ours.start_afresh("another scope").await.terminate().await;

    let mut twin = Cluster::private().await;
    twin.namespace = ours.cluster.namespace.clone();
    let namespace = serde_json::from_value(json!({"metadata": {"name": twin.namespace}})).unwrap();
    let namespaces = kube::Api::<k8s_openapi::api::core::v1::Namespace>::all(twin.client.clone());
    namespaces.create(&Default::default(), &namespace).await.unwrap();
    twin.apply_apps(&["blog", "shop"]).await;
    let _holds_the_state_folder = std::mem::replace(&mut ours.cluster, twin);
    ours.start_afresh("another cluster").await;
}

#[tokio::test]
async fn a_state_folder_that_cannot_be_made_costs_a_warning() {
    let mut scene = Scene::new().await;
    // Permissions would not stop root.
    scene.state = scene.cluster.write("a-file", "").join("state");
    scene.start_afresh("cannot use the state folder").await.terminate().await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_costs_a_warning_and_the_next_start_skips_nothing() {
    let mut scene = Scene::new().await;
    let server = scene.start_afresh("wrote a checkpoint").await;
    let file = checkpoint_in(&scene.state);
    let (earlier, partial) = (fs::read(&file).unwrap(), file.with_extension("checkpoint.partial"));
    std::os::unix::fs::symlink("/dev/full", &partial).unwrap();

    server.terminate().await;

    assert!(server.logs().contains("No space left on device"));
    assert!(fs::read(&file).unwrap() == earlier && !partial.exists());
    let server = Server::builder(&scene.cluster, &scene.config).state_dir(&scene.state).start().await;
    scene.runs.expect(&server, &["blog", "shop"]).await;
    server.cache("apps").equals(&scene.cluster, &[scene.cluster.apps_path()]).await;
}

#[tokio::test]
async fn a_second_process_neither_reads_nor_writes_a_folder_that_is_in_use() {
    let mut scene = Scene::new().await;
    let first = scene.start_afresh("wrote a checkpoint").await;

    scene.start_afresh("another process is using it").await.terminate().await;

    // Had the second recorded its clean stop, this crash would go unnoticed.
    first.kill().await;
    let third = Server::builder(&scene.cluster, &scene.config).state_dir(&scene.state).start().await;
    scene.runs.expect(&third, &["blog", "shop"]).await;
    assert!(third.cache("apps").bookmark().await["resumedFrom"].is_string(), "a crash leaves no lock");
}
