//! After a crash every object runs again. Only a drained stop lets a restart skip any.

use std::io::Read;
use std::process::Command;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Resource;
use serde_json::{Value, json};

use crate::support::{App, Cluster, Runs, Server, checkpoint_in, config_of, eventually};

const NONE: &[&str] = &[];

fn skipping(runs: &Runs) -> Value {
    let mut controller = runs.controller();
    controller["skipUnchangedOnRestart"] = json!(true);
    controller
}

async fn serve(cluster: &Cluster, controller: &Value) -> Server {
    Server::builder(cluster, &config_of(controller)).state_dir(&cluster.path("state")).start().await
}

#[tokio::test]
async fn of_1000_unchanged_objects_a_relist_or_clean_restart_runs_none_and_a_crash_runs_all() {
    let (cluster, mut runs) = (Cluster::shared().await, Runs::start().await);
    let (all, controller) = (cluster.apply_many_apps(1000).await, skipping(&runs));
    let server = serve(&cluster, &controller).await;
    runs.expect(&server, &all).await;

    server.cache("apps").relist().await;
    runs.expect(&server, NONE).await;

    server.terminate().await;
    let server = serve(&cluster, &controller).await;
    // Start-up work would be queued before this change is, so the queue cannot be empty by chance.
    cluster.apply_app(&all[7], json!({"colour": "red"})).await;
    runs.expect(&server, &all[7..8]).await;
    assert_eq!(server.cache("apps").count("lists").await, 0);

    server.kill().await;
    let server = serve(&cluster, &controller).await;
    runs.expect(&server, &all).await;

    // A pipe in place of the new checkpoint holds the drained server in the middle of writing it.
    server.terminate().await;
    let partial = checkpoint_in(&cluster.path("state")).with_extension("checkpoint.partial");
    let server = serve(&cluster, &controller).await;
    server.wait_for_log("wrote a checkpoint").await;
    assert!(Command::new("mkfifo").arg(&partial).status().unwrap().success());
    server.signal(rustix::process::Signal::TERM);
    let (mut pipe, mut begun) = (std::fs::File::open(&partial).unwrap(), [0; 1024]);
    pipe.read_exact(&mut begun).unwrap();
    server.kill().await;
    std::fs::remove_file(&partial).unwrap();
    std::fs::write(&partial, begun).unwrap();

    let server = serve(&cluster, &controller).await;
    runs.expect(&server, &all).await;
    let apps = server.cache("apps");
    assert!(apps.bookmark().await["resumedFrom"].is_string(), "the earlier checkpoint is whole");
    apps.equals(&cluster, &[cluster.apps_path()]).await;
}

#[tokio::test]
async fn a_clean_restart_runs_what_changed_itself_or_in_what_it_owns_or_watches_and_what_was_failing() {
    let (cluster, mut runs) = (Cluster::shared().await, Runs::start().await);
    let mut controller = skipping(&runs);
    let maps = json!({"apiVersion": "v1", "kind": "ConfigMap", "namespaces": ["$NAMESPACE"]});
    controller["owns"] = json!([maps]);
    controller["watches"] = json!([maps]);
    controller["watches"][0]["names"] = json!("[object.metadata.name + '-settings']");
    let all = ["edited", "failing", "owner", "untouched", "watcher"];
    cluster.apply_apps(&all).await;
    runs.source.set("/failing", 500, "text/plain", "");
    let server = serve(&cluster, &controller).await;
    eventually("all have run", async || runs.names() == all).await;
    server.terminate().await;
    runs.forget();

    runs.source.set_json("/failing", json!({}));
    cluster.apply_app("edited", json!({"colour": "red"})).await;
    cluster.apply_apps(&["new"]).await;
    cluster.apply::<ConfigMap>("watcher-settings", json!({})).await;
    let owner = cluster.api::<App>().get("owner").await.unwrap().owner_ref(&());
    cluster.apply::<ConfigMap>("child", json!({"metadata": {"ownerReferences": [owner]}})).await;

    let server = serve(&cluster, &controller).await;
    runs.expect(&server, &["edited", "failing", "new", "owner", "watcher"]).await;
    server.cache("apps").equals(&cluster, &[cluster.apps_path()]).await;
    server.cache("configmaps").equals(&cluster, &[cluster.config_maps_path()]).await;
}

#[tokio::test]
async fn a_changed_configuration_or_a_timer_that_fell_due_runs_unchanged_objects() {
    let (cluster, mut runs) = (Cluster::shared().await, Runs::start().await);
    let mut controller = skipping(&runs);
    cluster.apply_apps(&["shop"]).await;
    let server = serve(&cluster, &controller).await;
    runs.expect(&server, &["shop"]).await;
    server.terminate().await;

    controller["template"]["sources"]["run"]["headers"] = json!({"x-release": "2"});
    controller["resync"] = json!("1s");
    let server = serve(&cluster, &controller).await;
    runs.source.wait_for(2).await;
    server.terminate().await;

    let before = runs.source.count();
    let server = serve(&cluster, &controller).await;
    runs.source.wait_for(before + 1).await;
    assert!(server.logs().contains("resuming after a clean stop"));
}

#[tokio::test]
async fn a_trigger_whose_run_the_drain_cut_short_runs_after_the_restart() {
    let (cluster, mut runs) = (Cluster::shared().await, Runs::start().await);
    let controller = skipping(&runs);
    cluster.apply_apps(&["rung", "untouched"]).await;
    let config = json!({"drainTimeout": "100ms", "controllers": [controller]}).to_string();
    let server = Server::builder(&cluster, &config).state_dir(&cluster.path("state")).start().await;
    runs.expect(&server, &["rung", "untouched"]).await;

    runs.source.hold();
    server.post(&format!("/v1/reconcile/apps/{}/rung", cluster.namespace)).await.expect(202);
    runs.source.wait_for(3).await;
    server.terminate().await;
    runs.source.release();
    runs.forget();

    runs.expect(&serve(&cluster, &controller).await, &["rung"]).await;
}
