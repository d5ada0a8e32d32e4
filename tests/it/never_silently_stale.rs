//! A dead or frozen connection, a refused watch or a missing CRD shows, and heals by itself.

use std::time::Duration;

use bytes::Bytes;
use doorbell::testing::Part;
use futures::{StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::flowcontrol::v1::{FlowSchema, PriorityLevelConfiguration};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use serde_json::json;
use tokio::task::JoinSet;

use crate::support::{
    Account, App, Cluster, Proxy, Relay, Runs, Server, app_crd, config_of, eventually, eventually_eq, rule,
};

fn ring(cluster: &Cluster, controller: &str, name: &str) -> String {
    format!("/v1/reconcile/{controller}/{}/{name}?wait=60s", cluster.namespace)
}

async fn assert_refuses(server: &Server, trigger: &str, named: &[&str]) {
    let reply = server.post(trigger).await;
    assert!(reply.headers.contains_key("retry-after"), "{reply:?}");
    let problem = reply.expect(503);
    assert!(named.iter().all(|text| problem["detail"].as_str().unwrap().contains(text)), "{problem}");
}

#[tokio::test]
async fn a_killed_api_server_shows_and_its_lost_history_costs_a_list() {
    let (cluster, mut runs) = (Cluster::private().await, Runs::start().await);
    let (plane, proxy) = (cluster.plane(), Proxy::to_api_server(&cluster).await);
    cluster.apply_apps(&["kept", "edited", "deleted"]).await;
    let server =
        Server::builder(&cluster, &config_of(&runs.controller())).through(&cluster, &proxy).start().await;
    let apps = server.cache("apps");
    runs.expect(&server, &["kept", "edited", "deleted"]).await;

    plane.kill(Part::ApiServer);
    apps.failing("connection").await;
    assert_eq!(apps.metric("ready").await, 0.0);
    server.wait_for_log("not being kept current").await;
    assert_refuses(&server, &ring(&cluster, "apps", "kept"), &["apps", "connection"]).await;
    assert_eq!(apps.objects().await.len(), 3, "readers keep the last view");
    plane.start_part(Part::ApiServer).await.unwrap();
    cluster.apply_apps(&["after"]).await;
    runs.expect(&server, &["after"]).await;
    assert!(apps.metric("reconnects_total").await >= 1.0);

    let lists = apps.count("lists").await;
    proxy.cut().await;
    cluster.apply_app("edited", json!({"colour": "red"})).await;
    cluster.delete::<App>("deleted").await;
    plane.kill(Part::ApiServer);
    plane.start_part(Part::ApiServer).await.unwrap();
    proxy.restore();
    apps.equals(&cluster, &[cluster.apps_path()]).await;
    runs.expect(&server, &["edited"]).await;
    assert!(server.logs().contains("history has expired"));
    assert!(apps.count("lists").await > lists);
    assert_eq!((apps.count("rewinds").await, apps.metric("ready").await), (0, 1.0));
}

#[tokio::test]
async fn a_frozen_api_server_or_etcd_shows_and_heals() {
    let (cluster, mut runs) = (Cluster::private().await, Runs::start().await);
    let server = Server::start(&cluster, &config_of(&runs.controller())).await;
    let apps = server.cache("apps");
    for (part, name) in [(Part::ApiServer, "first"), (Part::Etcd, "second")] {
        apps.watching().await;
        cluster.plane().freeze(part).unwrap();
        let error = apps.failing("the API server").await["lastError"].to_string();
        // The API server's own timeout, 60 s, would be too late to keep the promise of 45.
        let timed_out = error.contains("no answer within") && !error.contains("60 s");
        // It gives up on a silent etcd at about the time when Doorbell gives up on it.
        assert!(timed_out || (part == Part::Etcd && error.contains("keepalive")), "{error}");
        assert!(apps.metric("seconds_since_contact").await > 0.0);
        let cause = if part == Part::Etcd { "the API server" } else { "no answer" };
        assert_refuses(&server, &ring(&cluster, "apps", name), &["apps", cause]).await;

        cluster.plane().thaw(part).unwrap();
        cluster.apply_apps(&[name]).await;
        runs.expect(&server, &[name]).await;
        apps.equals(&cluster, &[cluster.apps_path()]).await;
    }
    assert_eq!(apps.count("rewinds").await, 0);
}

/// Gives an account a priority level with hardly any seats, and fills them with uploads that never end.
async fn crowd_out(cluster: &Cluster, account: &Account) -> JoinSet<reqwest::Result<reqwest::Response>> {
    let name = &cluster.namespace;
    let limits = json!({"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    let level = json!({"metadata": {"name": name}, "spec": {"type": "Limited", "limited": limits}});
    let level: PriorityLevelConfiguration = serde_json::from_value(level).unwrap();
    Api::all(cluster.client.clone()).create(&Default::default(), &level).await.unwrap();
    let rules = json!([{
        "subjects": [{"kind": "User", "user": {"name": account.username()}}],
        "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"]}],
    }]);
    let spec =
        json!({"matchingPrecedence": 100, "priorityLevelConfiguration": {"name": name}, "rules": rules});
    let flow: FlowSchema = serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap();
    Api::all(cluster.client.clone()).create(&Default::default(), &flow).await.unwrap();

    let (http, mut uploads) = (cluster.http_client(), JoinSet::new());
    let url = format!("{}{}", cluster.plane().config().cluster_url, &cluster.apps_path()[1..]);
    eventually("the seats are taken", async || {
        let first = stream::iter([Ok::<_, std::io::Error>(Frame::data(Bytes::from("{")))]);
        let endless = reqwest::Body::wrap(StreamBody::new(first.chain(stream::pending())));
        let upload = http.post(&url).bearer_auth(&account.token).header("content-type", "application/json");
        uploads.spawn(upload.body(endless).send());
        http.get(&url).bearer_auth(&account.token).send().await.unwrap().status() == 429
    })
    .await;
    uploads
}

#[tokio::test]
async fn an_api_server_that_answers_429_shows_and_heals() {
    let (cluster, mut runs) = (Cluster::shared().await, Runs::start().await);
    let account = Account::create(&cluster, "doorbell").await;
    let rights = [rule("example.com", &["apps"], &["list", "watch", "create"])];
    account.set_rights(Some(&cluster.namespace), &rights).await;
    let config = config_of(&runs.controller());
    let server = Server::builder(&cluster, &config).kubeconfig(&account.kubeconfig).start().await;
    let apps = server.cache("apps");

    let crowd = crowd_out(&cluster, &account).await;
    server.post(&apps.path("relist")).await.expect(202);
    apps.failing("429").await;
    cluster.apply_apps(&["meanwhile"]).await;
    drop(crowd);

    runs.expect(&server, &["meanwhile"]).await;
    apps.equals(&cluster, &[cluster.apps_path()]).await;
}

/// A real server chooses its own `Retry-After`, and does not tell when it was asked.
#[tokio::test]
async fn retry_after_is_honoured() {
    let (cluster, mut runs) = (Cluster::shared().await, Runs::start().await);
    let relay = Relay::start(&cluster).await;
    let config = config_of(&runs.controller());
    let server = Server::builder(&cluster, &config).kubeconfig(&relay.kubeconfig).start().await;
    let apps = server.cache("apps");
    apps.watching().await;

    relay.throttle(2);
    server.post(&apps.path("relist")).await.expect(202);
    apps.failing("429").await;
    // The one review of permissions at the start is no retry of the cache's.
    let refused =
        || relay.calls("example.com").into_iter().filter(|call| call.status == Some(429)).collect::<Vec<_>>();
    eventually("it has tried three times", async || refused().len() >= 3).await;
    assert!(
        refused().windows(2).all(|pair| pair[1].at - pair[0].at >= Duration::from_secs(2)),
        "{:?}",
        refused()
    );

    cluster.apply_apps(&["meanwhile"]).await;
    relay.release();
    runs.expect(&server, &["meanwhile"]).await;
    apps.equals(&cluster, &[cluster.apps_path()]).await;
}

#[tokio::test]
async fn a_refused_cache_holds_up_only_its_own_controllers_until_its_rights_are_back() {
    let (cluster, runs) = (Cluster::shared().await, Runs::start().await);
    let (account, proxy) =
        (Account::create(&cluster, "doorbell").await, Proxy::to_api_server(&cluster).await);
    let allow = async |verbs_on_maps: &[&str]| {
        let rules =
            [rule("example.com", &["apps"], &["list", "watch"]), rule("", &["configmaps"], verbs_on_maps)];
        account.set_rights(Some(&cluster.namespace), &rules).await;
    };
    allow(&["list", "watch"]).await;
    cluster.apply_apps(&["shop"]).await;
    let mut owner = runs.controller();
    owner["name"] = json!("owner");
    owner["owns"] = json!([{"apiVersion": "v1", "kind": "ConfigMap", "namespaces": ["$NAMESPACE"]}]);
    let config = json!({"controllers": [runs.controller(), owner]}).to_string();
    let kubeconfig = cluster.kubeconfig_with(Some(&account.token), Some(&proxy.url()));
    let server = Server::builder(&cluster, &config).kubeconfig(&kubeconfig).start().await;
    let maps = server.cache("configmaps");

    for (left, refused) in [("list", "cannot watch"), ("watch", "cannot list")] {
        allow(&[left]).await;
        // An open watch outlives its rights.
        proxy.cut().await;
        proxy.restore();
        maps.failing(refused).await;
        cluster.apply::<ConfigMap>(left, json!({})).await;
        assert_refuses(&server, &ring(&cluster, "owner", "shop"), &["configmaps", "403", refused]).await;
        server.cache("apps").watching().await;
        server.post(&ring(&cluster, "apps", "shop")).await.expect(200);

        allow(&["list", "watch"]).await;
        maps.equals(&cluster, &[cluster.config_maps_path()]).await;
        server.post(&ring(&cluster, "owner", "shop")).await.expect(200);
    }
}

#[tokio::test]
async fn a_crd_may_be_missing_at_the_start_then_edited_deleted_and_made_again() {
    let (cluster, mut runs) = (Cluster::shared().await, Runs::start().await);
    let group = format!("{}.example.com", cluster.namespace);
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(&group, "v1", "App"));
    let api = Api::<DynamicObject>::namespaced_with(cluster.client.clone(), &cluster.namespace, &resource);
    let create = async |name| {
        let app = DynamicObject::new(name, &resource).data(json!({"spec": {}}));
        api.create(&Default::default(), &app).await.unwrap();
    };
    let path = [format!("/apis/{group}/v1/apps")];
    let mut controller = runs.controller();
    controller["primary"]["apiVersion"] = json!(resource.api_version);
    let server = Server::builder(&cluster, &config_of(&controller)).listening().await;
    let apps = server.cache("apps");

    apps.failing("CRD").await;
    assert_eq!(server.get("/readyz").await.status, 503);
    assert_refuses(&server, &ring(&cluster, "apps", "shop"), &["apps", "CRD"]).await;
    cluster.plane().install_crd(&app_crd(&group)).await.unwrap();
    create("shop").await;
    runs.expect(&server, &["shop"]).await;
    apps.equals(&cluster, &path).await;

    // A new default changes an old object, and not its version.
    let mut edited = serde_json::to_value(app_crd(&group)).unwrap();
    edited["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"] =
        json!({"colour": {"type": "string", "default": "blue"}});
    cluster.plane().install_crd(&serde_json::from_value(edited).unwrap()).await.unwrap();
    runs.expect(&server, &["shop"]).await;
    assert_eq!(apps.objects().await[&format!("{}/shop", cluster.namespace)]["spec"]["colour"], "blue");
    apps.equals(&cluster, &path).await;

    // Only an open watch is told of the deletions.
    create("news").await;
    runs.expect(&server, &["news"]).await;
    let crds = Api::<CustomResourceDefinition>::all(cluster.client.clone());
    crds.delete(&format!("apps.{group}"), &Default::default()).await.unwrap();
    apps.failing("CRD").await;
    eventually_eq("the number of objects", 0, async || apps.objects().await.len()).await;
    eventually("the CRD is gone", async || crds.get_opt(&format!("apps.{group}")).await.unwrap().is_none())
        .await;

    cluster.plane().install_crd(&app_crd(&group)).await.unwrap();
    create("blog").await;
    runs.expect(&server, &["blog"]).await;
    apps.equals(&cluster, &path).await;
    assert_eq!(apps.count("rewinds").await, 0);
}
