//! What a template can say.

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Service};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

use crate::support::*;

fn settings_map() -> Value {
    manifest::<ConfigMap>("${object.metadata.name}", json!({"data": "${object.spec.data}"}))
}

#[tokio::test]
async fn an_outside_change_and_a_ring_update_child_and_status() {
    let (cluster, flags) = (Cluster::shared().await, Source::start().await);
    flags.set_json("/shop", json!({"colour": "blue"}));
    let config = controllers([json!({"owns": [resource::<ConfigMap>()], "template": {
        "sources": {"flags": {"url": format!("{}/${{object.metadata.name}}", flags.url)}},
        "children": [manifest::<ConfigMap>("${object.metadata.name}", json!({"data": "${sources.flags}"}))],
        "status": {"colour": "${children.ConfigMap.shop.data.colour}"},
    }})]);
    let server = Server::start(&cluster, &config).await;
    let app = cluster.apply_app("shop", json!({})).await;
    eventually("the App has a status", async || cluster.json::<App>("shop").await["status"].is_object())
        .await;

    flags.set_json("/shop", json!({"colour": "green"}));
    server.run_succeeds(&cluster, "shop").await;
    let (child, parent) = (cluster.json::<ConfigMap>("shop").await, cluster.json::<App>("shop").await);
    assert_eq!(child["data"], json!({"colour": "green"}));
    assert_eq!(child["metadata"]["ownerReferences"][0]["uid"], json!(app.metadata.uid));
    assert_eq!(child["metadata"]["managedFields"][0]["manager"], "doorbell-apps");
    assert_eq!(parent["status"]["colour"], "green");
    assert_eq!(parent["status"]["observedGeneration"], 1);
    assert_eq!(parent["status"]["conditions"][0]["status"], "True");
    assert_eq!(flags.count(), 2, "its own writes caused a run");
}

#[tokio::test]
async fn conditional_and_repeated_children_come_and_go() {
    let cluster = Cluster::shared().await;
    let shard = json!({"$forEach": "object.spec.shards", "$if": "item != 'off'", "data": {"n": "#${index}"}});
    let config = controllers([json!({"owns": [resource::<ConfigMap>()], "template": {"children": [
        manifest::<ConfigMap>("debug", json!({"$if": "object.spec.?debug"})),
        manifest::<ConfigMap>("shard-${item}", shard),
    ]}})]);
    let server = Server::start(&cluster, &config).await;
    cluster.apply_app("shop", json!({"debug": true, "shards": ["a", "off", "b"]})).await;
    server.run_succeeds(&cluster, "shop").await;
    assert_eq!(cluster.names::<ConfigMap>().await, ["debug", "shard-a", "shard-b"]);

    cluster.apply_app("shop", json!({"shards": ["b", "c"]})).await;
    server.run_succeeds(&cluster, "shop").await;
    assert_eq!(cluster.names::<ConfigMap>().await, ["shard-b", "shard-c"]);
    assert_eq!(cluster.json::<ConfigMap>("shard-b").await["data"]["n"], "#0");
}

#[tokio::test]
async fn fields_no_longer_wanted_go_even_across_a_restart_and_other_writers_fields_stay() {
    let cluster = Cluster::shared().await;
    let config = |status: Value| {
        controllers([
            json!({"owns": [resource::<ConfigMap>()], "template": {"children": [settings_map()], "status": status}}),
        ])
    };
    let server = Server::start(&cluster, &config(json!({"old": 1, "note": "${object.spec.?note}"}))).await;
    cluster.apply_app("shop", json!({"data": {"a": "1", "b": "2"}, "note": "hello"})).await;
    server.run_succeeds(&cluster, "shop").await;
    server.terminate().await;
    cluster.edit::<ConfigMap>("shop", json!({"data": {"theirs": "3"}})).await;
    cluster.edit_status::<App>("shop", json!({"theirs": true})).await;
    cluster.apply_app("shop", json!({"data": {"a": "1"}})).await;

    let server = Server::start(&cluster, &config(json!({"note": "${object.spec.?note}"}))).await;
    server.run_succeeds(&cluster, "shop").await;
    assert_eq!(cluster.json::<ConfigMap>("shop").await["data"], json!({"a": "1", "theirs": "3"}));
    let app = cluster.json::<App>("shop").await;
    let fields: Vec<_> = app["status"].as_object().unwrap().keys().collect();
    assert_eq!(fields, ["conditions", "observedGeneration", "theirs"]);
}

#[tokio::test]
async fn a_child_waits_for_an_earlier_one_and_is_not_pruned_while_it_waits() {
    let cluster = Cluster::shared().await;
    let claim =
        json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let set = json!({"$waitFor": "children.PersistentVolumeClaim.data.status.phase == 'Bound'", "spec": {
        "replicas": "${object.spec.replicas}",
        "selector": {"matchLabels": {"app": "db"}},
        "template": {"metadata": {"labels": {"app": "db"}}, "spec": {"containers": [{"name": "db", "image": "db"}]}},
    }});
    let config = controllers([json!({
        "owns": [resource::<PersistentVolumeClaim>(), resource::<StatefulSet>()],
        "template": {"children": [manifest::<PersistentVolumeClaim>("data", claim), manifest::<StatefulSet>("db", set)]},
    })]);
    let server = Server::start(&cluster, &config).await;
    let ready = async || cluster.json::<App>("shop").await["status"]["conditions"][0].take();
    cluster.apply_app("shop", json!({"replicas": 1})).await;
    server.run_succeeds(&cluster, "shop").await;
    assert_eq!(cluster.json::<StatefulSet>("db").await, Value::Null);
    assert_has(ready().await["message"].as_str().unwrap(), "StatefulSet \"db\" waits for");

    cluster.edit_status::<PersistentVolumeClaim>("data", json!({"phase": "Bound"})).await;
    eventually_eq("Ready", "True", async || ready().await["status"].take()).await;

    cluster.edit_status::<PersistentVolumeClaim>("data", json!({"phase": "Lost"})).await;
    eventually_eq("the reason", "Waiting", async || ready().await["reason"].take()).await;
    cluster.apply_app("shop", json!({"replicas": 2})).await;
    server.run_succeeds(&cluster, "shop").await;
    assert_eq!(cluster.json::<StatefulSet>("db").await["spec"]["replicas"], 1);
}

#[tokio::test]
async fn one_run_carries_a_value_from_one_child_to_the_next() {
    let cluster = Cluster::shared().await;
    let address = "children.Service.web.spec.clusterIP";
    let config = controllers([
        json!({"owns": [resource::<Service>(), resource::<ConfigMap>()], "template": {"children": [
            manifest::<Service>("web", json!({"spec": {"ports": [{"port": 80}]}})),
            manifest::<ConfigMap>("web", json!({"$waitFor": format!("has({address})"), "data": {"ip": format!("${{{address}}}")}})),
        ]}}),
    ]);
    let server = Server::start(&cluster, &config).await;
    cluster.apply_app("shop", json!({})).await;
    eventually("the App has a status", async || cluster.json::<App>("shop").await["status"].is_object())
        .await;
    let service = cluster.json::<Service>("web").await;
    assert_eq!(cluster.json::<ConfigMap>("web").await["data"]["ip"], service["spec"]["clusterIP"]);
    server.terminate().await;
}

#[tokio::test]
async fn a_change_to_a_watched_object_reaches_the_children_of_those_that_name_it() {
    let cluster = Cluster::shared().await;
    let data = json!({"data": {"sum": "${hash(watched.Service[object.spec.service].spec.ports)}"}});
    let config = controllers([json!({
        "owns": [resource::<ConfigMap>()],
        "watches": [resource_with::<Service>(json!({"names": "[object.spec.service]"}))],
        "template": {"children": [manifest::<ConfigMap>("sum", data)]},
    })]);
    let server = Server::start(&cluster, &config).await;
    cluster.apply_app("shop", json!({"service": "db"})).await;
    assert_has(server.run_fails(&cluster, "shop").await, "there is no such key");

    let sum = async || cluster.json::<ConfigMap>("sum").await["data"]["sum"].as_str().map(str::to_owned);
    cluster.apply::<Service>("db", json!({"spec": {"ports": [{"port": 1}]}})).await;
    let first = eventually_some("there is a sum", sum).await;
    cluster.apply::<Service>("db", json!({"spec": {"ports": [{"port": 2}]}})).await;
    eventually("the sum changes", async || sum().await.unwrap() != first).await;
}

#[tokio::test]
async fn recreate_replaces_a_child_but_not_with_one_that_is_invalid() {
    let cluster = Cluster::shared().await;
    let frozen = manifest::<ConfigMap>("frozen", json!({"immutable": true, "data": "${object.spec.data}"}));
    let owns = [resource_with::<ConfigMap>(json!({"update": "Recreate"}))];
    let server =
        Server::start(&cluster, &controllers([json!({"owns": owns, "template": {"children": [frozen]}})]))
            .await;
    for value in ["1", "2"] {
        cluster.apply_app("shop", json!({"data": {"a": value}})).await;
        server.run_succeeds(&cluster, "shop").await;
        assert_eq!(cluster.json::<ConfigMap>("frozen").await["data"]["a"], value);
    }
    cluster.apply_app("shop", json!({"data": {"not a key": "3"}})).await;
    assert_has(server.run_fails(&cluster, "shop").await, "cannot recreate ConfigMap");
    assert_eq!(cluster.json::<ConfigMap>("frozen").await["data"]["a"], "2");

    cluster.edit::<ConfigMap>("frozen", json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    cluster.apply_app("shop", json!({"data": {"a": "4"}})).await;
    server.run_succeeds(&cluster, "shop").await;
    assert_has(cluster.json::<App>("shop").await["status"].to_string(), "is still being deleted");
    cluster.edit::<ConfigMap>("frozen", json!({"metadata": {"finalizers": null}})).await;
    eventually_eq("the value", "4", async || cluster.json::<ConfigMap>("frozen").await["data"]["a"].take())
        .await;
}

#[tokio::test]
async fn on_delete_leaves_a_child_until_someone_deletes_it() {
    let cluster = Cluster::shared().await;
    let owns = [resource_with::<ConfigMap>(json!({"update": "OnDelete"}))];
    let config = controllers([json!({"owns": owns, "template": {"children": [settings_map()]}})]);
    let server = Server::start(&cluster, &config).await;
    let value = async || cluster.json::<ConfigMap>("shop").await["data"]["a"].take();
    for wanted in ["1", "2"] {
        cluster.apply_app("shop", json!({"data": {"a": wanted}})).await;
        server.run_succeeds(&cluster, "shop").await;
        assert_eq!(value().await, "1");
    }
    cluster.delete::<ConfigMap>("shop").await;
    eventually_eq("the value", "2", value).await;
}

#[tokio::test]
async fn with_report_status_off_the_status_is_the_templates_alone() {
    let cluster = Cluster::shared().await;
    let template = json!({"status": {"note": "${object.spec.?note}"}});
    let server =
        Server::start(&cluster, &controllers([json!({"reportStatus": false, "template": template})])).await;
    for (spec, status) in [(json!({"note": "a"}), json!({"note": "a"})), (json!({"other": 1}), json!({}))] {
        cluster.apply_app("shop", spec).await;
        server.run_succeeds(&cluster, "shop").await;
        assert_eq!(cluster.json::<App>("shop").await["status"], status);
    }
}

#[tokio::test]
async fn a_built_in_primary_gets_children_but_no_status() {
    let cluster = Cluster::shared().await;
    let config = controllers([json!({
        "primary": resource::<Service>(),
        "owns": [resource_with::<ConfigMap>(json!({"metadataOnly": true}))],
        "template": {"children": [manifest::<ConfigMap>("port", json!({"data": {"n": ":${object.spec.ports[0].port}"}}))]},
    })]);
    let server = Server::start(&cluster, &config).await;
    let service = cluster.apply::<Service>("web", json!({"spec": {"ports": [{"port": 80}]}})).await;
    server.run_succeeds(&cluster, "web").await;
    assert_eq!(cluster.json::<Service>("web").await, json!(service));

    cluster.edit::<ConfigMap>("port", json!({"data": {"n": "drift"}})).await;
    eventually_eq("the port", ":80", async || cluster.json::<ConfigMap>("port").await["data"]["n"].take())
        .await;
}

#[tokio::test]
async fn a_cluster_scoped_parent_has_children_in_any_namespace() {
    let cluster = Cluster::shared().await;
    let child = json!({"metadata": {"namespace": "${object.metadata.name}"}});
    let config = controllers([json!({
        "primary": {"apiVersion": "v1", "kind": "Namespace", "fieldSelector": "metadata.name=$NAMESPACE"},
        "owns": [resource::<ConfigMap>()],
        "template": {"children": [manifest::<ConfigMap>("welcome", child)]},
    })]);
    let server = Server::start(&cluster, &config).await;
    server.post(&format!("/v1/reconcile/apps/-/{}?wait=100s", cluster.namespace)).await.expect(200);
    assert_eq!(
        cluster.json::<ConfigMap>("welcome").await["metadata"]["ownerReferences"][0]["kind"],
        "Namespace"
    );
}

#[tokio::test]
async fn the_example_app_gets_its_children_and_rolls_when_a_flag_changes() {
    let (cluster, flags) = (Cluster::private().await, Source::start().await);
    let crd = serde_saphyr::from_str(include_str!("../../examples/app/crd.yaml")).unwrap();
    let crds = kube::Api::<CustomResourceDefinition>::all(cluster.client.clone());
    crds.delete("apps.example.com", &Default::default()).await.unwrap();
    eventually("the tests' CRD is gone", async || crds.get_opt("apps.example.com").await.unwrap().is_none())
        .await;
    cluster.plane().install_crd(&crd).await.unwrap();
    flags.set("/shop.json", 200, "application/json", include_str!("../../examples/app/flags/shop.json"));
    let config =
        include_str!("../../examples/app/doorbell.yaml").replace("http://127.0.0.1:9000", &flags.url);
    let server = Server::start(&cluster, &config).await;
    cluster
        .apply::<App>("shop", serde_saphyr::from_str(include_str!("../../examples/app/shop.yaml")).unwrap())
        .await;
    server.run_succeeds(&cluster, "shop").await;
    let before = cluster.json::<Deployment>("shop").await;
    assert_eq!(before["spec"]["replicas"], 2);
    assert_eq!(cluster.json::<Service>("shop").await["spec"]["ports"][0]["port"], 80);

    flags.set_json("/shop.json", json!({"colour": "green", "checkout": true}));
    server.run_succeeds(&cluster, "shop").await;
    assert_eq!(cluster.json::<ConfigMap>("shop").await["data"]["COLOUR"], "green");
    assert_ne!(cluster.json::<Deployment>("shop").await["spec"]["template"], before["spec"]["template"]);

    let up = json!({"replicas": 2, "readyReplicas": 2, "availableReplicas": 2});
    cluster.edit_status::<Deployment>("shop", up).await;
    let available = async || cluster.json::<App>("shop").await["status"]["availableReplicas"].take();
    eventually_eq("the available replicas", 2, available).await;
}
