//! `until=healthy`, and all else that goes by the health of children.

use std::sync::Arc;

use doorbell::{Action, ChangeAction, ChildChange, HealthState, Run};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::support::*;

const HEALTHY: &str = "until=healthy&wait=100s";

/// The App `shop` has a Deployment of its `spec.image`.
async fn serve_shop(cluster: &Cluster, image: &str, mut settings: Value) -> Server {
    cluster.apply_app("shop", json!({"image": image})).await;
    settings["owns"] = json!([resource::<Deployment>()]);
    settings["template"] =
        json!({"children": [deployment("${object.metadata.name}", "${object.spec.image}")]});
    Server::start(cluster, &controllers([settings])).await
}

/// Triggers `shop`, and gives the receipt once it waits for a child that says this.
async fn waiting_for(server: &Server, cluster: &Cluster, message: &str) -> Value {
    let receipt = server.ring(cluster, "shop", "until=healthy").await.expect(202);
    says(server, &receipt, message).await;
    receipt
}

async fn says(server: &Server, receipt: &Value, message: &str) {
    eventually(&format!("the receipt says {message:?}"), async || {
        let object = server.receipt(receipt, "").await["objects"][0].take();
        assert!(object["state"] == "pending" || object["state"] == "running", "{object}");
        object["health"]["message"].as_str().is_some_and(|said| said.contains(message))
    })
    .await;
}

#[tokio::test]
async fn a_wait_holds_no_worker_and_ends_when_the_rollout_does() {
    let cluster = Cluster::shared().await;
    let _workloads = cluster.play_workloads();
    let server = serve_shop(&cluster, "web:1", json!({"concurrency": 1, "readyWhen": "healthy"})).await;
    assert_eq!(server.ring(&cluster, "shop", HEALTHY).await.object(200)["health"]["state"], "healthy");

    cluster.apply_app("shop", json!({"image": "web:slow"})).await;
    let receipt = waiting_for(&server, &cluster, "replicas").await;
    cluster.apply_app("blog", json!({"image": "web:1"})).await;
    server.ring(&cluster, "blog", HEALTHY).await.expect(200);
    let progressing = ["Ready=False/Progressing", "Reconciling=True/Progressing"];
    eventually_eq("the conditions", progressing, async || cluster.conditions("shop").await).await;
    assert_eq!(server.history(&cluster, "shop").await["health"]["state"], "progressing");
    assert_eq!(server.receipt(&receipt, "").await["state"], "pending");

    cluster.let_finish::<Deployment>("shop").await;
    let object = server.receipt(&receipt, "wait=100s").await["objects"][0].take();
    assert_eq!([&object["state"], &object["generation"]], [&json!("succeeded"), &json!(2)]);
    eventually_eq("the conditions", ["Ready=True/Reconciled"], async || cluster.conditions("shop").await)
        .await;
}

#[tokio::test]
async fn a_degraded_child_fails_the_wait_in_its_own_words() {
    let cluster = Cluster::shared().await;

    cluster.apply_app("new", json!({"image": "web:broken"})).await;

    let server = serve_shop(&cluster, "web:broken", json!({"readyWhen": "healthy"})).await;
    let receipt = waiting_for(&server, &cluster, "yet to see").await;
    let _workloads = cluster.play_workloads();

    let object = server.receipt(&receipt, "wait=100s").await["objects"][0].take();
    assert_eq!(
        [&object["state"], &object["reason"], &object["health"]["children"][0]["state"]],
        ["failed", "Unhealthy", "degraded"]
    );
    assert_has(
        object["error"].as_str().unwrap(),
        &format!("Deployment {}/shop: ProgressDeadlineExceeded", cluster.namespace),
    );
    eventually_eq("the conditions", ["Ready=False/Unhealthy", "Stalled=True/Unhealthy"], async || {
        cluster.conditions("shop").await
    })
    .await;
    server.run_succeeds(&cluster, "shop").await;
    let all =
        server.post_json(&format!("/v1/reconcile/apps?{HEALTHY}"), json!({"all": true})).await.expect(424);
    assert_has(all["detail"].as_str().unwrap(), "2 of 2 objects failed");
}

#[tokio::test]
async fn a_wait_follows_a_newer_spec_and_ends_with_its_time_or_its_object() {
    let cluster = Cluster::shared().await;
    let _workloads = cluster.play_workloads();
    let server = serve_shop(&cluster, "web:slow", json!({})).await;
    let receipt = waiting_for(&server, &cluster, "replicas").await;
    cluster.apply_app("shop", json!({"image": "web:2"})).await;
    let object = server.receipt(&receipt, "wait=100s").await["objects"][0].take();
    assert_eq!([&object["state"], &object["generation"]], [&json!("succeeded"), &json!(2)]);
    assert_eq!(changes(&object["changes"]).last().unwrap(), "updated Deployment shop");

    cluster.apply_app("shop", json!({"image": "web:slow"})).await;
    let receipt = waiting_for(&server, &cluster, "replicas").await;
    cluster.delete::<App>("shop").await;
    assert_eq!(server.receipt(&receipt, "wait=100s").await["objects"][0]["state"], "notFound");

    let other = cluster.sibling().await;
    let server = serve_shop(&other, "web:1", json!({"healthTimeout": "300ms"})).await;
    assert_eq!(server.ring(&other, "shop", HEALTHY).await.object(424)["reason"], "HealthTimedOut");
}

#[tokio::test]
async fn what_a_run_of_a_newer_spec_has_written_does_not_pass_for_the_older_one() {
    let cluster = Cluster::shared().await;
    let (_workloads, relay) = (cluster.play_workloads(), Relay::start(&cluster).await);
    cluster.apply_app("shop", json!({"image": "web:slow"})).await;
    let template = json!({"children": [deployment("shop", "${object.spec.image}")]});
    let config = controllers([json!({"owns": [resource::<Deployment>()], "template": template})]);
    let server = Server::builder(&cluster, &config).kubeconfig(&relay.kubeconfig).start().await;
    let receipt = waiting_for(&server, &cluster, "replicas").await;
    server.comes_to_rest().await;

    // The run writes its child, and then cannot end.
    relay.hold("/shop/status");
    cluster.apply_app("shop", json!({"image": "web:2"})).await;
    says(&server, &receipt, "a run of a newer spec").await;
    relay.release();
    let object = server.receipt(&receipt, "wait=100s").await["objects"][0].take();
    assert_eq!([&object["state"], &object["generation"]], [&json!("succeeded"), &json!(2)]);
}

#[tokio::test]
async fn a_child_that_is_held_back_is_not_healthy_and_expressions_share_the_verdict() {
    let cluster = Cluster::shared().await;
    let _workloads = cluster.play_workloads();
    cluster.apply_app("shop", json!({})).await;
    let mut pods = pod_template("migrate:slow");
    pods["spec"]["restartPolicy"] = json!("Never");
    let children = [
        manifest::<Job>("migrate", json!({"spec": {"template": pods}})),
        manifest::<ConfigMap>("after", json!({"$waitFor": "healthy(children.Job.migrate)"})),
    ];
    let config = controllers([
        json!({"owns": [resource::<Job>(), resource::<ConfigMap>()], "template": {"children": children}}),
    ]);
    let server = Server::start(&cluster, &config).await;
    let applied = server.ring(&cluster, "shop", "wait=100s").await.object(200);
    assert_has(applied["warnings"][0].as_str().unwrap(), "waits for `healthy(children.Job.migrate)`");

    let receipt = waiting_for(&server, &cluster, "waits for").await;
    cluster.let_finish::<Job>("migrate").await;
    let object = server.receipt(&receipt, "wait=100s").await["objects"][0].take();
    assert_eq!((&object["state"], &object["warnings"]), (&json!("succeeded"), &json!([])));
    assert_eq!(changes(&object["changes"]), ["created ConfigMap after"]);
}

#[tokio::test]
async fn a_claim_that_waits_for_its_consumer_is_healthy_and_one_that_waits_for_a_volume_is_not() {
    let cluster = Cluster::shared().await;
    let class = |mode: &str| format!("{}-{}", cluster.namespace, mode.to_lowercase());
    for mode in ["WaitForFirstConsumer", "Immediate"] {
        let class = json!({"metadata": {"name": class(mode)}, "provisioner": "example.com/disk", "volumeBindingMode": mode});
        let classes = kube::Api::<StorageClass>::all(cluster.client.clone());
        classes.create(&Default::default(), &serde_json::from_value(class).unwrap()).await.unwrap();
    }
    cluster.apply_app("late", json!({"class": class("WaitForFirstConsumer")})).await;
    cluster.apply_app("shop", json!({"class": class("Immediate")})).await;
    let spec = json!({"storageClassName": "${object.spec.class}", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim = manifest::<PersistentVolumeClaim>("${object.metadata.name}", json!({"spec": spec}));
    let config = controllers([
        json!({"owns": [resource::<PersistentVolumeClaim>()], "template": {"children": [claim]}}),
    ]);
    let server = Server::start(&cluster, &config).await;
    server.ring(&cluster, "late", HEALTHY).await.expect(200);
    waiting_for(&server, &cluster, "it is not bound").await;
}

#[tokio::test]
async fn a_custom_resource_is_judged_by_a_status_from_after_the_write() {
    let cluster = Cluster::shared().await;
    let parents = resource_with::<App>(json!({"labelSelector": "role=parent", "name": "parents"}));
    let rule = json!({"healthy": "self.status.phase == 'Up'", "degraded": "self.status.phase == 'Lost'", "message": "self.status.why"});
    let child = manifest::<App>("db", json!({"spec": "${object.spec}"}));
    let config = controllers([
        json!({"primary": parents, "owns": [resource_with::<App>(json!({"health": rule}))], "template": {"children": [child]}}),
    ]);
    let apply = async |size| {
        cluster
            .apply::<App>("shop", json!({"metadata": {"labels": {"role": "parent"}}, "spec": {"size": size}}))
            .await
    };
    apply(1).await;
    let server = Server::start(&cluster, &config).await;
    let receipt = waiting_for(&server, &cluster, "does not hold yet").await;
    cluster.edit_status::<App>("db", json!({"phase": "Up"})).await;
    assert_eq!(server.receipt(&receipt, "wait=100s").await["state"], "succeeded");

    apply(2).await;
    let receipt = waiting_for(&server, &cluster, "from before the last write").await;
    cluster.edit_status::<App>("db", json!({"phase": "Lost", "why": "no such size"})).await;
    assert_has(
        server.receipt(&receipt, "wait=100s").await["objects"][0]["error"].as_str().unwrap(),
        "/db: no such size",
    );
}

#[tokio::test]
async fn a_controller_that_cannot_tell_refuses_and_triggers_nothing() {
    let cluster = Cluster::shared().await;
    cluster.apply_app("shop", json!({})).await;
    let blind = json!({"owns": [resource_with::<ConfigMap>(json!({"metadataOnly": true}))], "template": {}});
    for (controller, why) in
        [(blind, "metadataOnly"), (json!({"annotate": {"preset": "flux"}}), "until: handled")]
    {
        let server = Server::start(&cluster, &controllers([controller])).await;
        let problem = server.ring(&cluster, "shop", HEALTHY).await.expect(400);
        assert_has(problem["detail"].as_str().unwrap(), why);
        assert_has(
            server.ring(&cluster, "shop", "until=ready").await.expect(400)["detail"].as_str().unwrap(),
            "`healthy`",
        );
        assert_eq!(server.get("/v1/receipts").await.expect(200)["items"], json!([]));
    }
}

/// The requests for Apps and Deployments that the API server has answered, other than watches.
async fn requests_served(cluster: &Cluster) -> f64 {
    let page =
        cluster.client.request_text(http::Request::get("/metrics").body(Vec::new()).unwrap()).await.unwrap();
    let ours = |line: &&str| ["\"apps\",scope", "\"deployments\",scope"].iter().any(|it| line.contains(it));
    let counts = page
        .lines()
        .filter(|line| line.starts_with("apiserver_request_total{") && line.contains("scope=\"resource\""))
        .filter(ours);
    counts.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[tokio::test]
async fn objects_that_wait_make_no_requests() {
    let cluster = Cluster::private().await;
    let count = std::env::var("DOORBELL_TEST_WAITERS").map_or(20, |count| count.parse().unwrap());
    for index in 1..count {
        cluster.apply_app(&format!("app-{index}"), json!({"image": "web:1"})).await;
    }
    let server = serve_shop(&cluster, "web:1", json!({})).await;
    let receipt =
        server.post_json("/v1/reconcile/apps?until=healthy", json!({"all": true})).await.expect(202);
    let judged = async || {
        server.receipt(&receipt, "").await["objects"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["health"].is_object())
            .count()
    };
    eventually_eq("how many wait", count, judged).await;
    server.comes_to_rest().await;
    let before = requests_served(&cluster).await;
    assert!(before > count as f64);
    assert_eq!(server.receipt(&receipt, "wait=3s").await["state"], "pending");
    assert_eq!(requests_served(&cluster).await, before);
}

#[tokio::test]
async fn what_the_cache_says_passes_nothing_until_the_api_server_confirms_it() {
    let cluster = Cluster::shared().await;
    let workloads = cluster.play_workloads();
    cluster.apply_app("shop", json!({})).await;
    let relay = Relay::start(&cluster).await;
    let config = controllers([
        json!({"owns": [resource::<Deployment>()], "template": {"children": [deployment("shop", "web:1")]}}),
    ]);
    let server = Server::builder(&cluster, &config).kubeconfig(&relay.kubeconfig).start().await;
    server.ring(&cluster, "shop", HEALTHY).await.expect(200);
    server.comes_to_rest().await;
    drop(workloads);

    relay.hold("/deployments");
    let receipt = server.ring(&cluster, "shop", "until=healthy").await.expect(202);
    relay.wait_until_holding().await;
    let late = json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"});
    cluster.edit_status::<Deployment>("shop", json!({"updatedReplicas": 0, "conditions": [late]})).await;
    relay.release();
    assert_eq!(server.receipt(&receipt, "wait=100s").await["objects"][0]["reason"], "Unhealthy");
}

#[tokio::test]
async fn a_rust_reconciler_reports_health_and_changes_and_is_told_of_a_dry_run() {
    let operator = Operator::new().await;
    let cluster = &operator.cluster;
    cluster.apply_app("shop", json!({"ready": false})).await;
    let maps = kube::Api::<ConfigMap>::namespaced(operator.bell.client(), &cluster.namespace);
    let reconcile = async |app: Arc<App>, maps: Arc<kube::Api<ConfigMap>>| {
        let run = Run::current().unwrap();
        if run.is_dry_run() {
            maps.delete("kept", &kube::api::DeleteParams::background()).await?;
            let map = maps
                .create(
                    &Default::default(),
                    &serde_json::from_value(manifest::<ConfigMap>("new", json!({}))).unwrap(),
                )
                .await?;
            run.record_change(ChildChange::new(ChangeAction::Created, &map).with_diff("+new"));
        } else if app.spec["ready"] == false {
            run.report_health(HealthState::Progressing, "the database is starting");
        } else {
            run.record_change(ChildChange::new(ChangeAction::Updated, &*app).with_fields(["status.url"]));
        }
        Ok::<_, kube::Error>(Action::await_change())
    };
    operator.apps("apps").reports_health(DEADLINE).supports_dry_run().run(reconcile, Arc::new(maps)).unwrap();
    operator.record(operator.apps("plain"));
    let served = operator.serve().await;
    for query in ["until=healthy", "dryRun=true"] {
        assert_eq!(
            served.post(&format!("/v1/reconcile/plain/$NS/shop?{query}"), "").await.expect(400)["code"],
            "unsupported"
        );
    }

    cluster.apply::<ConfigMap>("kept", json!({})).await;
    assert_eq!(
        served.post("/v1/reconcile/apps/$NS/shop?dryRun=true", "").await.object(200)["changes"][0]["diff"],
        "+new"
    );
    assert_eq!(cluster.names::<ConfigMap>().await, ["kept"]);

    let id = served.post("/v1/reconcile/apps/$NS/shop?until=healthy", "").await.expect(202)["id"].take();
    let object =
        async |query| served.get(&format!("/v1/receipts/{}{query}", id.as_str().unwrap())).await.object(200);
    eventually_eq("the message", json!("the database is starting"), async || {
        object("").await["health"]["message"].take()
    })
    .await;
    cluster.apply_app("shop", json!({"ready": true})).await;
    let object = object("?wait=100s").await;
    assert_eq!(
        (&object["state"], &object["changes"][0]["fields"]),
        (&json!("succeeded"), &json!(["status.url"]))
    );
}

#[tokio::test]
async fn a_run_that_only_puts_a_finalizer_back_does_not_pass_for_healthy() {
    let operator = Operator::new().await;
    let cluster = &operator.cluster;
    cluster.apply_app("shop", json!({"holds": false})).await;
    let apps = kube::Api::<App>::namespaced(operator.bell.client(), &cluster.namespace);
    let held = Arc::new(Notify::new());
    let reconcile = async |app: Arc<App>, context: Arc<(kube::Api<App>, Arc<Notify>)>| {
        let (apps, held) = &*context;
        if app.metadata.finalizers.is_none() {
            // As kube-rs's helper does, it leaves the work to the run that this write brings.
            let patch = json!({"metadata": {"finalizers": ["example.com/database"]}});
            apps.patch("shop", &Default::default(), &kube::api::Patch::Merge(patch)).await?;
        } else if app.spec["holds"] == true {
            held.notify_one();
            std::future::pending::<()>().await;
        } else {
            Run::current().unwrap().report_health(HealthState::Progressing, "starting");
        }
        Ok::<_, kube::Error>(Action::await_change())
    };
    operator.apps("apps").reports_health(DEADLINE).run(reconcile, Arc::new((apps, held.clone()))).unwrap();
    let served = operator.serve().await;
    let id = served.post("/v1/reconcile/apps/$NS/shop?until=healthy", "").await.expect(202)["id"].take();
    let object = async || served.get(&format!("/v1/receipts/{}", id.as_str().unwrap())).await.object(200);
    eventually_eq("the message", json!("starting"), async || object().await["health"]["message"].take())
        .await;
    cluster.edit::<App>("shop", json!({"metadata": {"finalizers": null}, "spec": {"holds": true}})).await;
    tokio::time::timeout(DEADLINE, held.notified()).await.unwrap();
    let object = object().await;
    assert_eq!([&object["state"], &object["health"]["message"]], ["running", "starting"]);
}
