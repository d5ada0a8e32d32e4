//! Lists are consistent and whole, and nothing runs on a checkpoint until it is proved current.

use doorbell::testing::ControlPlane;
use serde_json::json;

use crate::support::{App, Cluster, FeedReader, Relay, Runs, Server, config_of, eventually};

#[tokio::test]
async fn an_expired_page_restarts_the_list_and_readers_keep_the_old_view_until_it_is_whole() {
    let cluster = Cluster::private_with(ControlPlane::builder().api_server_flag("--watch-cache=false")).await;
    let (relay, mut runs) = (Relay::start(&cluster).await, Runs::start().await);
    let names = cluster.apply_many_apps(501).await;
    let server =
        Server::builder(&cluster, &config_of(&runs.controller())).kubeconfig(&relay.kubeconfig).start().await;
    let apps = server.cache("apps");
    runs.expect(&server, &names).await;
    let (before, mut feed) = (apps.objects().await, FeedReader::start(&server, "apps").await);

    relay.hold("continue=");
    server.post(&apps.path("relist")).await.expect(202);
    relay.wait_until_holding().await;
    // Both are on the first page, which going on with the expired list would not read again.
    cluster.delete::<App>(&names[0]).await;
    cluster.apply_app(&names[1], json!({"colour": "red"})).await;
    cluster.plane().compact_etcd().await.unwrap();
    assert_eq!(apps.objects().await, before);
    relay.release();

    apps.equals(&cluster, &[cluster.apps_path()]).await;
    runs.expect(&server, &names[1..2]).await;
    assert_eq!(feed.catch_up(&server).await, ["DELETED app-0000", "MODIFIED app-0001"]);
    assert!(relay.calls("continue=").iter().any(|call| call.status == Some(410)));
    for list in relay.calls("/apps?").iter().filter(|call| !call.target.contains("watch=true")) {
        assert!(list.target.contains("limit=") && !list.target.contains("resourceVersion"), "{list:?}");
    }
}

#[tokio::test]
async fn nothing_runs_on_a_checkpoint_or_is_served_from_it_until_it_is_proved_current() {
    let (cluster, mut runs) = (Cluster::shared().await, Runs::start().await);
    let (relay, config) = (Relay::start(&cluster).await, config_of(&runs.controller()));
    let server =
        || Server::builder(&cluster, &config).kubeconfig(&relay.kubeconfig).state_dir(&cluster.path("state"));
    cluster.apply_apps(&["deleted", "kept"]).await;
    let first = server().start().await;
    runs.expect(&first, &["deleted", "kept"]).await;
    first.terminate().await;
    cluster.delete::<App>("deleted").await;

    // The audit goes through, and finds that the watch owes a deletion.
    relay.hold("watch=true");
    let second = server().listening().await;
    let apps = second.cache("apps");
    eventually("it has resumed", async || apps.bookmark().await["resumedFrom"].is_string()).await;
    relay.wait_until_holding().await;
    assert_eq!(second.get("/readyz").await.status, 503);
    assert_eq!(second.get(&apps.path("objects")).await.status, 503);
    assert_eq!(second.post(&format!("/v1/reconcile/apps/{}/kept", cluster.namespace)).await.status, 503);
    assert_eq!(runs.names(), [""; 0]);

    relay.release();
    runs.expect(&second, &["kept"]).await;
    apps.equals(&cluster, &[cluster.apps_path()]).await;
    second.ready().await;
}
