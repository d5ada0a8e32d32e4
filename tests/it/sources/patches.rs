//! Patches to a primary that someone else owns.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ConfigMap;

use super::*;

fn pod(container: Value) -> Value {
    json!({"template": {"spec": {"containers": [container]}}})
}

async fn deploy(cluster: &Cluster) {
    let mut spec = pod(
        json!({"name": "web", "image": "web:1", "args": ["a", "b"], "env": [{"name": "OWN", "value": "1"}]}),
    );
    (spec["replicas"], spec["selector"]) = (json!(3), json!({"matchLabels": {"app": "shop"}}));
    spec["template"]["metadata"] = json!({"labels": {"app": "shop"}});
    cluster.apply::<Deployment>("shop", json!({"spec": spec})).await;
}

/// Patches in what the source says.
fn patching<K: Namespaced>(source: &Source) -> String {
    let patch = json!({"metadata": "${sources.a.?metadata}", "spec": "${sources.a.?spec}", "data": "${sources.a.?data}"});
    let template =
        json!({"sources": {"a": {"url": source.url, "maxAge": "1h", "timeout": "100s"}}, "patch": patch});
    controllers([json!({"primary": resource::<K>(), "template": template})])
}

fn managers(object: &Value) -> Vec<&str> {
    let entries = object["metadata"]["managedFields"].as_array().unwrap();
    entries.iter().map(|entry| entry["manager"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn an_added_field_goes_and_a_taken_one_keeps_its_value_even_after_a_restart() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    deploy(&cluster).await;
    let mut spec = pod(
        json!({"name": "web", "image": "web:2", "args": ["a"], "env": [{"name": "ADDED", "value": "2"}]}),
    );
    (spec["replicas"], spec["minReadySeconds"]) = (json!(5), json!(7));
    source.set_json("*", json!({"metadata": {"labels": {"added": "yes"}}, "spec": spec}));
    let server = Server::start(&cluster, &patching::<Deployment>(&source)).await;
    server.run_succeeds(&cluster, "shop").await;
    let state = async || {
        let shop = cluster.json::<Deployment>("shop").await;
        let (spec, web) = (&shop["spec"], &shop["spec"]["template"]["spec"]["containers"][0]);
        let mut env =
            Vec::from_iter(web["env"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()));
        env.sort();
        json!([
            web["image"],
            web["args"],
            spec["replicas"],
            env,
            spec["minReadySeconds"],
            shop["metadata"]["labels"]
        ])
    };
    assert_eq!(state().await, json!(["web:2", ["a"], 5, ["ADDED", "OWN"], 7, {"added": "yes"}]));
    server.terminate().await;

    source.set_json("*", json!({"spec": {"minReadySeconds": 8}}));
    let server = Server::start(&cluster, &patching::<Deployment>(&source)).await;
    server.run_succeeds(&cluster, "shop").await;
    assert_eq!(state().await, json!(["web:2", ["a"], 5, ["OWN"], 8, null]));

    source.set_json("*", json!({}));
    server.run_succeeds(&cluster, "shop").await;
    assert_eq!(state().await, json!(["web:2", ["a"], 5, ["OWN"], null, null]));
    let shop = cluster.json::<Deployment>("shop").await;
    assert_eq!((managers(&shop), &shop["metadata"]["annotations"]), (vec!["test"], &Value::Null));
}

#[tokio::test]
async fn a_taken_key_outlives_the_added_one_beside_it_and_so_does_one_that_another_has_set_since() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    cluster.apply::<ConfigMap>("shop", json!({"data": {"taken": "theirs"}})).await;
    source.set_json("*", json!({"data": {"taken": "1", "added": "1", "retaken": "1"}}));
    let server = Server::start(&cluster, &patching::<ConfigMap>(&source)).await;
    server.run_succeeds(&cluster, "shop").await;
    cluster.edit::<ConfigMap>("shop", json!({"data": {"retaken": "theirs"}})).await;
    eventually_eq("the key", "1", async || cluster.json::<ConfigMap>("shop").await["data"]["retaken"].take())
        .await;
    for (wanted, left) in [
        (json!({"data": {"added": "2"}}), json!({"taken": "1", "added": "2", "retaken": "1"})),
        (json!({}), json!({"taken": "1", "retaken": "1"})),
    ] {
        source.set_json("*", wanted);
        server.run_succeeds(&cluster, "shop").await;
        assert_eq!(cluster.json::<ConfigMap>("shop").await["data"], left);
    }
}

#[tokio::test]
async fn only_a_difference_is_written_and_that_is_on_record() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    deploy(&cluster).await;
    let wanting = |image| {
        let web = json!({"name": "web", "image": image, "resources": {"limits": {"cpu": "1000m"}}});
        source.set_json("*", json!({"spec": pod(web)}));
    };
    source.set_json("*", json!({"spec": pod(json!({"name": "web", "image": "web:1"}))}));
    let before = cluster.json::<Deployment>("shop").await;
    let server = Server::start(&cluster, &patching::<Deployment>(&source)).await;
    server.run_succeeds(&cluster, "shop").await;
    server.comes_to_rest().await;

    wanting("web:2");
    let dry_run = server.post(&format!("/v1/reconcile/apps/{}/shop?dryRun=true", cluster.namespace)).await;
    assert_has(dry_run.expect(200)["objects"][0]["changes"][0]["diff"].to_string(), "web:2");
    assert_eq!(cluster.json::<Deployment>("shop").await, before);

    let changes = ring(&server, &cluster, "apps", "shop").await.expect(200)["objects"][0]["changes"].take();
    assert_eq!(
        [&changes[0]["action"], &changes[0]["kind"], &changes[0]["name"]],
        ["updated", "Deployment", "shop"]
    );
    assert_has(changes[0]["fields"].to_string(), "spec.template.spec.containers[name=web].image");
    server.terminate().await;

    // The API server has respelt the quantity.
    let before = cluster.json::<Deployment>("shop").await;
    let server = Server::start(&cluster, &patching::<Deployment>(&source)).await;
    server.run_succeeds(&cluster, "shop").await;
    assert_eq!(cluster.json::<Deployment>("shop").await, before);
}

#[tokio::test]
async fn a_patch_neither_revives_its_object_nor_lands_on_a_namesake() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    source.set_json("*", json!({}));
    let patch = json!({"data": {"${object.data.life}": "patched"}});
    let template = json!({"sources": {"slow": {"url": source.url, "timeout": "100s"}}, "patch": patch});
    let server = Server::start(
        &cluster,
        &controllers([json!({"primary": resource::<ConfigMap>(), "template": template})]),
    )
    .await;
    source.hold();
    for name in ["gone", "again"] {
        let before = source.count();
        cluster.apply::<ConfigMap>(name, json!({"data": {"life": "first"}})).await;
        source.wait_for(before + 1).await;
        cluster.delete::<ConfigMap>(name).await;
    }
    cluster.apply::<ConfigMap>("again", json!({"data": {"life": "second"}})).await;
    source.release();
    server.run_succeeds(&cluster, "again").await;
    server.comes_to_rest().await;
    assert_eq!(cluster.names::<ConfigMap>().await, ["again"]);
    assert_eq!(
        cluster.json::<ConfigMap>("again").await["data"],
        json!({"life": "second", "second": "patched"})
    );
}

#[tokio::test]
async fn children_and_readiness_follow_the_patched_object_and_a_patch_that_never_settles_fails() {
    let cluster = Cluster::shared().await;
    let child =
        manifest::<ConfigMap>("child", json!({"data": {"n": "${string(object.spec.?n.orValue(0))}"}}));
    let patch = json!({"spec": {"n": "${has(object.spec.restless) ? object.spec.n + 1 : 1}"}});
    let template = json!({"children": [child], "patch": patch});
    let server = serve(&cluster, json!({"owns": [resource::<ConfigMap>()], "template": template})).await;
    let observed = async || cluster.json::<App>("shop").await["status"]["observedGeneration"].take();
    eventually_eq("the observed generation", 2, observed).await;
    assert_eq!(cluster.json::<ConfigMap>("child").await["data"]["n"], "1");

    cluster.apply_app("shop", json!({"restless": true})).await;
    assert_has(server.run_fails(&cluster, "shop").await, "the patch never settles");
}

#[tokio::test]
async fn a_computed_patch_cannot_change_what_the_object_is_or_who_owns_it() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    let before = json!(cluster.apply::<ConfigMap>("shop", json!({})).await);
    let server = Server::start(&cluster, &patching::<ConfigMap>(&source)).await;
    for (metadata, wanted) in [
        (json!({"name": "other"}), "cannot set `metadata.name`"),
        (json!({"ownerReferences": []}), "cannot set `metadata.ownerReferences`"),
        (json!({"annotations": "text"}), "`metadata.annotations` must be a map"),
        (json!(1), "`metadata` must be a map"),
    ] {
        source.set_json("*", json!({"metadata": metadata}));
        assert_has(server.run_fails(&cluster, "shop").await, wanted);
    }
    assert_eq!(cluster.json::<ConfigMap>("shop").await, before);
}

#[tokio::test]
async fn a_paused_object_gets_no_patch() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    let paused = |value: Value| json!({"metadata": {"annotations": {"doorbell.dev/paused": value}}});
    let before = json!(cluster.apply::<ConfigMap>("shop", paused(json!("by hand"))).await);
    source.set_json("*", json!({"data": {"a": "1"}}));
    let server = Server::start(&cluster, &patching::<ConfigMap>(&source)).await;
    assert_eq!(server.ring(&cluster, "shop", "wait=100s").await.object(424)["reason"], "Paused");
    assert_eq!((cluster.json::<ConfigMap>("shop").await, source.count()), (before, 0));

    cluster.edit::<ConfigMap>("shop", paused(Value::Null)).await;
    server.run_succeeds(&cluster, "shop").await;
    assert_eq!(cluster.json::<ConfigMap>("shop").await["data"]["a"], "1");
}

#[tokio::test]
async fn a_wait_for_health_follows_the_rollout_of_a_patched_deployment() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    let _workloads = cluster.play_workloads();
    deploy(&cluster).await;
    let wanting = |image| source.set_json("*", json!({"spec": pod(json!({"name": "web", "image": image}))}));
    wanting("web:1");
    let server = Server::start(&cluster, &patching::<Deployment>(&source)).await;
    server.ring(&cluster, "shop", "until=healthy&wait=100s").await.expect(200);

    wanting("web:slow");
    let receipt = server.ring(&cluster, "shop", "until=healthy").await.expect(202);
    let object = async |query| server.receipt(&receipt, query).await["objects"][0].take();
    eventually("the receipt waits", async || object("").await["health"].to_string().contains("replicas"))
        .await;
    assert_eq!(object("").await["state"], "running");
    cluster.let_finish::<Deployment>("shop").await;
    assert_eq!(object("wait=100s").await["state"], "succeeded");

    wanting("web:broken");
    let failed = server.ring(&cluster, "shop", "until=healthy&wait=100s").await.object(424);
    assert_has(failed["error"].to_string(), "ProgressDeadlineExceeded");
}

#[tokio::test]
async fn a_renamed_controller_still_knows_which_fields_it_added() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    cluster.apply::<ConfigMap>("shop", json!({"data": {"taken": "theirs"}})).await;
    source.set_json("*", json!({"data": {"taken": "1", "added": "1", "stays": "1"}}));
    let controller = |mut settings: Value| {
        settings["primary"] = resource::<ConfigMap>();
        let sources = json!({"a": {"url": source.url, "maxAge": "1h"}});
        settings["template"] = json!({"sources": sources, "patch": {"data": "${sources.a.data}"}});
        controllers([settings])
    };
    let server = Server::start(&cluster, &controller(json!({"name": "old"}))).await;
    ring(&server, &cluster, "old", "shop").await.expect(200);
    server.terminate().await;

    source.set_json("*", json!({"data": {"stays": "1"}}));
    let server = Server::start(&cluster, &controller(json!({"previousNames": ["old"]}))).await;
    server.run_succeeds(&cluster, "shop").await;
    let shop = cluster.json::<ConfigMap>("shop").await;
    assert_eq!(shop["data"], json!({"taken": "1", "stays": "1"}));
    assert!(!shop["metadata"].to_string().contains("doorbell-old"), "{shop}");
    let annotations = Vec::from_iter(shop["metadata"]["annotations"].as_object().unwrap().keys());
    assert_eq!(annotations, ["added.doorbell.dev/apps"]);
}

#[tokio::test]
async fn a_dry_run_shows_the_field_that_a_patch_would_remove_and_not_the_one_that_it_would_leave() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    cluster.apply::<ConfigMap>("shop", json!({"data": {"taken": "theirs"}})).await;
    source.set_json("*", json!({"data": {"taken": "1", "added": "1"}}));
    let server = Server::start(&cluster, &patching::<ConfigMap>(&source)).await;
    server.run_succeeds(&cluster, "shop").await;
    server.comes_to_rest().await;
    let before = cluster.json::<ConfigMap>("shop").await;
    for wanted in [json!({"data": {"taken": "1"}}), json!({})] {
        source.set_json("*", wanted);
        let changes = server.ring(&cluster, "shop", "dryRun=true").await.object(200)["changes"].take();
        assert_eq!(changes[0]["fields"], json!(["data.added"]), "{changes}");
        assert_has(changes[0]["diff"].as_str().unwrap(), "-  added:");
    }
    assert_eq!(cluster.json::<ConfigMap>("shop").await, before);
}

#[tokio::test]
async fn a_patch_does_not_take_its_object_past_a_rollout() {
    let cluster = Cluster::shared().await;
    let _workloads = cluster.play_workloads();
    for name in ["a", "b", "c"] {
        cluster.apply_app(name, json!({})).await;
    }
    let config = |image: &str| {
        let children = [deployment("${object.metadata.name}", image)];
        let template = json!({"children": children, "patch": {"spec": {"image": image}}});
        let owns = [resource::<Deployment>()];
        controllers([json!({"owns": owns, "rollout": {"maxUnavailable": 1}, "template": template})])
    };
    let server = Server::start(&cluster, &config("web:1")).await;
    server.post_json("/v1/reconcile/apps?until=healthy&wait=100s", json!({"all": true})).await.expect(200);
    server.terminate().await;

    let server = Server::start(&cluster, &config("web:broken")).await;
    eventually_eq("how many wait", 2, async || {
        server.get("/v1/controllers/apps").await.json["unready"]["rollout"].take()
    })
    .await;
    server.comes_to_rest().await;
    assert_eq!(cluster.images().await.iter().filter(|image| *image == "web:broken").count(), 1);
}
