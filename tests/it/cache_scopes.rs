//! What a cache asks the API server for: metadata alone, some namespaces, or a streaming list.

use doorbell::MetadataApi;
use doorbell::testing::ControlPlane;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::{ListParams, Patch};
use serde_json::json;

use crate::support::{Account, App, Cluster, Relay, Runs, Server, config_of, rule};

#[tokio::test]
async fn metadata_only_is_asked_for_on_the_wire_in_every_role() {
    let (cluster, mut runs) = (Cluster::shared().await, Runs::start().await);
    let relay = Relay::start(&cluster).await;
    let metadata_of =
        |kind| json!({"apiVersion": "v1", "kind": kind, "namespaces": ["$NAMESPACE"], "metadataOnly": true});
    let mut controller = runs.controller();
    controller["primary"]["metadataOnly"] = json!(true);
    controller["primary"]["name"] = json!("apps-metadata");
    controller["owns"] = json!([metadata_of("ServiceAccount")]);
    controller["watches"] = json!([metadata_of("ConfigMap")]);
    controller["watches"][0]["names"] = json!("[object.metadata.name]");
    let config = json!({"controllers": [controller], "caches": [metadata_of("Pod")]}).to_string();
    cluster.apply_app("shop", json!({"colour": "red"})).await;
    let server = Server::builder(&cluster, &config).kubeconfig(&relay.kubeconfig).start().await;
    runs.expect(&server, &["shop"]).await;

    cluster.apply::<ConfigMap>("shop", json!({"data": {"colour": "blue"}})).await;
    runs.expect(&server, &["shop"]).await;
    server.post(&format!("/v1/reconcile/apps/{}/shop?wait=60s", cluster.namespace)).await.expect(200);

    server.cache("apps-metadata").equals(&cluster, &[cluster.apps_path()]).await;
    server.cache("configmaps-metadata").equals(&cluster, &[cluster.config_maps_path()]).await;
    server.cache("serviceaccounts-metadata").watching().await;
    server.cache("pods-metadata").watching().await;
    for plural in ["apps", "serviceaccounts", "configmaps", "pods"] {
        let calls = relay.calls(&format!("{}/{plural}", cluster.namespace));
        assert!(calls.iter().any(|call| call.target.contains("watch=true")), "{plural}");
        assert!(calls.iter().all(|call| call.accept.contains("as=PartialObjectMetadata")), "{calls:?}");
    }
}

#[tokio::test]
async fn a_full_and_a_metadata_cache_of_one_kind_are_separate() {
    let cluster = Cluster::shared().await;
    cluster.apply::<ConfigMap>("listed", json!({"data": {"colour": "red"}})).await;
    let maps = |only| json!({"apiVersion": "v1", "kind": "ConfigMap", "namespaces": ["$NAMESPACE"], "metadataOnly": only});
    let server = Server::start(&cluster, &json!({"caches": [maps(false), maps(true)]}).to_string()).await;
    cluster.apply::<ConfigMap>("watched", json!({"data": {"colour": "blue"}})).await;

    let caches = server.get("/v1/caches").await.expect(200);
    let caches = caches["items"].as_array().unwrap();
    assert_eq!(caches.len(), 2);
    for (name, metadata_only) in [("configmaps", false), ("configmaps-metadata", true)] {
        assert_eq!(caches.iter().find(|cache| cache["name"] == name).unwrap()["metadataOnly"], metadata_only);
        server.cache(name).equals(&cluster, &[cluster.config_maps_path()]).await;
    }
}

#[tokio::test]
async fn the_librarys_metadata_calls_write_and_answer_with_metadata() {
    let cluster = Cluster::shared().await;
    let apps = cluster.api::<App>();
    cluster.apply_apps(&["plain"]).await;
    cluster.apply::<App>("held", json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    cluster.apply::<App>("batch", json!({"metadata": {"labels": {"tier": "batch"}}})).await;

    let status = Patch::Merge(json!({"status": {"ready": true}}));
    let patched = apps.patch_status_metadata("plain", &Default::default(), &status).await.unwrap();
    assert_eq!(patched.types.unwrap().kind, "PartialObjectMetadata");
    assert_eq!(apps.get("plain").await.unwrap().status["ready"], true);

    let batch = ListParams::default().labels("tier=batch");
    let deleted = apps.delete_collection_metadata(&Default::default(), &batch).await.unwrap();
    assert_eq!(deleted.iter().map(ResourceExt::name_any).collect::<Vec<_>>(), ["batch"]);
    assert!(apps.delete_metadata("plain", &Default::default()).await.unwrap().is_none());
    let held = apps.delete_metadata("held", &Default::default()).await.unwrap().unwrap();
    assert!(held.metadata.deletion_timestamp.is_some());
    let left = apps.list_metadata(&Default::default()).await.unwrap();
    assert_eq!(left.iter().map(ResourceExt::name_any).collect::<Vec<_>>(), ["held"]);
}

#[tokio::test]
async fn several_namespaces_need_no_cluster_wide_rights_and_each_has_its_own_status() {
    let (east, mut runs) = (Cluster::shared().await, Runs::start().await);
    let (west, elsewhere) = (east.sibling().await, east.sibling().await);
    for (cluster, name) in [(&east, "east"), (&west, "west"), (&elsewhere, "elsewhere")] {
        cluster.apply_apps(&[name]).await;
    }
    let (account, rights) =
        (Account::create(&east, "doorbell").await, [rule("example.com", &["apps"], &["list", "watch"])]);
    account.set_rights(Some(&east.namespace), &rights).await;
    let mut controller = runs.controller();
    controller["primary"]["namespaces"] = json!([east.namespace, west.namespace]);
    let config = config_of(&controller);
    let serve =
        || Server::builder(&east, &config).kubeconfig(&account.kubeconfig).state_dir(&east.path("state"));
    let server = serve().listening().await;
    let (apps, both) = (server.cache("apps"), [east.apps_path(), west.apps_path()]);

    let bookmark = apps.failing("403").await;
    for watch in bookmark["watches"].as_array().unwrap() {
        assert_eq!(watch["state"] == "retrying", watch["namespace"] == west.namespace, "{bookmark}");
    }
    assert_eq!(server.get("/readyz").await.status, 503);
    assert_eq!(runs.names(), [""; 0]);

    account.set_rights(Some(&west.namespace), &rights).await;
    runs.expect(&server, &["east", "west"]).await;
    apps.equals(&east, &both).await;
    let bookmark = apps.bookmark().await;
    assert_eq!(json!([bookmark["lists"], bookmark["resourceVersion"]]), json!([2, null]));

    server.terminate().await;
    west.delete::<App>("west").await;
    let server = serve().start().await;
    server.cache("apps").equals(&east, &both).await;
    assert_eq!(server.cache("apps").count("lists").await, 0);
}

/// Fills a cache that asks for streaming lists, and says whether it had to make a paged one.
async fn falls_back_to_pages(cluster: Cluster) -> bool {
    let (relay, mut runs) = (Relay::start(&cluster).await, Runs::start().await);
    cluster.apply_apps(&["blog", "shop"]).await;
    let mut controller = runs.controller();
    controller["primary"]["streamingList"] = json!(true);
    let server =
        Server::builder(&cluster, &config_of(&controller)).kubeconfig(&relay.kubeconfig).start().await;
    runs.expect(&server, &["blog", "shop"]).await;
    cluster.delete::<App>("blog").await;
    server.cache("apps").equals(&cluster, &[cluster.apps_path()]).await;

    assert_eq!(relay.calls("sendInitialEvents=true").len(), 1);
    assert_eq!(server.cache("apps").count("lists").await, 1);
    assert!(!server.logs().contains("WARN"), "{}", server.logs());
    relay.calls("limit=500").iter().any(|call| !call.accept.contains("PartialObjectMetadata"))
}

#[tokio::test]
async fn a_streaming_list_fills_a_cache_where_the_server_can_give_one() {
    // Without its watch cache, a server can stream from any etcd.
    let flags = ControlPlane::builder()
        .api_server_flag("--watch-cache=false")
        .api_server_flag("--feature-gates=WatchList=true");
    assert!(!falls_back_to_pages(Cluster::private_with(flags).await).await);
}

#[tokio::test]
async fn a_streaming_list_falls_back_to_pages_where_the_server_cannot() {
    let flags = ControlPlane::builder().api_server_flag("--feature-gates=WatchList=false");
    assert!(falls_back_to_pages(Cluster::private_with(flags).await).await);
}
