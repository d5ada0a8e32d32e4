//! Rollouts over objects, and rolling updates of one object's children.

use std::path::PathBuf;

use futures::{StreamExt, stream};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use crate::support::*;

fn config(max: Value, children: &[Value]) -> String {
    let owns = [resource::<Deployment>(), resource::<ConfigMap>()];
    controllers([
        json!({"owns": owns, "rollout": {"maxUnavailable": max}, "template": {"children": children}}),
    ])
}

fn web(image: &str) -> Value {
    deployment("${object.metadata.name}", &format!("{image}${{object.spec.?suffix.orValue('')}}"))
}

async fn create_apps(cluster: &Cluster, count: usize) {
    stream::iter(0..count)
        .for_each_concurrent(8, async |index| {
            _ = cluster.apply_app(&format!("app-{index:03}"), json!({})).await
        })
        .await;
}

async fn count_of(cluster: &Cluster, image: &str) -> usize {
    cluster.images().await.iter().filter(|it| it.starts_with(image)).count()
}

async fn all_healthy(server: &Server) {
    server.post_json("/v1/reconcile/apps?until=healthy&wait=100s", json!({"all": true})).await.expect(200);
}

async fn stops_with(server: &Server, waiting: usize) {
    eventually_eq("how many wait", json!(waiting), async || {
        server.get("/v1/controllers/apps").await.json["unready"]["rollout"].take()
    })
    .await;
    server.comes_to_rest().await;
}

#[tokio::test]
async fn a_bad_template_stops_at_the_budget_stays_there_through_a_crash_and_resumes_once_corrected() {
    let count = std::env::var("DOORBELL_TEST_ROLLOUT_OBJECTS").map_or(30, |count| count.parse().unwrap());
    let (cluster, budget) = (Cluster::shared().await, count / 10);
    let _workloads = cluster.play_workloads();
    create_apps(&cluster, count).await;
    let serve = async |image| Server::start(&cluster, &config(json!("10%"), &[web(image)])).await;
    all_healthy(&serve("web:1").await).await;

    for _crash in 0..2 {
        let server = serve("web:broken").await;
        stops_with(&server, count - budget).await;
        assert_eq!(count_of(&cluster, "web:broken").await, budget);
        server.kill().await;
    }
    let _server = serve("web:2").await;
    eventually_eq("how many are updated", count, async || count_of(&cluster, "web:2").await).await;
}

#[tokio::test]
async fn a_bulk_trigger_waits_while_one_trigger_an_edit_and_a_missing_child_go_ahead() {
    let cluster = Cluster::shared().await;
    let _workloads = cluster.play_workloads();
    create_apps(&cluster, 5).await;
    let map = |suffix: &str| manifest::<ConfigMap>(&format!("${{object.metadata.name}}-{suffix}"), json!({}));
    all_healthy(&Server::start(&cluster, &config(json!(1), &[web("web:1"), map("old")])).await).await;
    let server = Server::start(&cluster, &config(json!(1), &[web("web:slow"), map("new")])).await;
    stops_with(&server, 4).await;
    let maps = async |suffix| {
        cluster.names::<ConfigMap>().await.iter().filter(|name| name.ends_with(suffix)).count()
    };
    assert_eq!([maps("new").await, maps("old").await], [5, 4]);

    let bulk = server.post_json("/v1/reconcile/apps", json!({"all": true})).await.expect(202);
    server.comes_to_rest().await;
    let objects = server.receipt(&bulk, "").await["objects"].take();
    let pending = objects.as_array().unwrap().iter().filter(|object| object["state"] == "pending");
    let pending: Vec<_> = pending.map(|object| object["name"].as_str().unwrap()).collect();
    assert_eq!((pending.len(), count_of(&cluster, "web:slow").await), (4, 1));
    assert_eq!(server.history(&cluster, pending[0]).await["hold"], "rollout");

    server.run_succeeds(&cluster, pending[0]).await;
    cluster.apply_app(pending[1], json!({"suffix": "-edited"})).await;
    stops_with(&server, 2).await;
    assert_eq!(count_of(&cluster, "web:slow").await, 3);
    for name in cluster.names::<Deployment>().await {
        cluster.let_finish::<Deployment>(&name).await;
    }
    assert_eq!(server.receipt(&bulk, "wait=100s").await["state"], "succeeded");
    assert_eq!([count_of(&cluster, "web:slow").await, maps("old").await], [5, 0]);
}

#[tokio::test]
async fn a_template_that_renames_a_child_into_a_bad_one_prunes_no_more_than_the_budget() {
    let cluster = Cluster::shared().await;
    let _workloads = cluster.play_workloads();
    create_apps(&cluster, 4).await;
    all_healthy(&Server::start(&cluster, &config(json!(1), &[web("web:1")])).await).await;
    let renamed = config(json!(1), &[deployment("${object.metadata.name}-v2", "web:broken")]);
    for _restart in 0..2 {
        let server = Server::start(&cluster, &renamed).await;
        eventually_eq("how many are degraded", json!(4), async || {
            server.get("/v1/controllers/apps").await.json["unready"]["degraded"].take()
        })
        .await;
        stops_with(&server, 3).await;
        assert_eq!(count_of(&cluster, "web:1").await, 3);
    }

    let server = Server::start(&cluster, &renamed).await;
    stops_with(&server, 3).await;
    let left = cluster.names::<Deployment>().await;
    cluster
        .delete::<App>(cluster.names::<App>().await.iter().find(|name| !left.contains(name)).unwrap())
        .await;
    stops_with(&server, 2).await;
}

#[tokio::test]
async fn children_are_updated_one_at_a_time_in_their_order() {
    for update in ["RollingInPlace", "RollingRecreate"] {
        let cluster = Cluster::shared().await;
        let _workloads = cluster.play_workloads();
        cluster.apply_app("shop", json!({"image": "web:1"})).await;
        let mut child = deployment("${item}", "${object.spec.image}");
        child["$forEach"] = json!(["c", "b", "a"]);
        let config = controllers([
            json!({"owns": [resource_with::<Deployment>(json!({"update": update}))], "template": {"children": [child]}}),
        ]);
        let server = Server::start(&cluster, &config).await;
        all_healthy(&server).await;
        let uid = cluster.json::<Deployment>("a").await["metadata"]["uid"].take();

        cluster.apply_app("shop", json!({"image": "slow"})).await;
        for (images, next) in
            [(["web:1", "web:1", "slow"], "c"), (["web:1", "slow", "slow"], "b"), (["slow"; 3], "a")]
        {
            eventually_eq("the images", images, async || cluster.images().await).await;
            server.run_succeeds(&cluster, "shop").await;
            assert_eq!(cluster.images().await, images);
            cluster.let_finish::<Deployment>(next).await;
        }
        all_healthy(&server).await;
        assert_eq!(
            cluster.json::<Deployment>("a").await["metadata"]["uid"] == uid,
            update == "RollingInPlace"
        );
    }
}

#[tokio::test]
async fn a_child_that_is_healthy_as_soon_as_it_is_mended_passes_its_turn_on() {
    let (cluster, count) = (Cluster::shared().await, 12);
    create_apps(&cluster, count).await;
    let serve = async |default: &str| {
        let mut owned = resource::<ConfigMap>();
        owned["health"] = json!({"healthy": "self.data.state == 'good'"});
        let child = json!({
            "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "${object.metadata.name}"},
            "data": {"state": format!("${{object.spec.?state.orValue('{default}')}}")},
        });
        // With no status to write, only the child's own change can bring the next turn.
        let config = controllers([json!({
            "owns": [owned], "rollout": {"maxUnavailable": 1}, "reportStatus": false,
            "template": {"children": [child]},
        })]);
        Server::start(&cluster, &config).await
    };
    all_healthy(&serve("good").await).await;

    let server = serve("bad").await;
    for waiting in (0..count).rev() {
        stops_with(&server, waiting).await;
        let unready = server.get("/v1/controllers/apps/queue").await.json["unready"].take();
        let stuck = unready.as_array().unwrap().iter().find(|it| it["hold"].is_null()).unwrap();
        cluster.apply_app(stuck["name"].as_str().unwrap(), json!({"state": "good"})).await;
    }
}

/// Writes the configuration of a rollout with a budget of one.
fn write_config(cluster: &Cluster, image: &str) -> PathBuf {
    cluster.write("rollout.yaml", config(json!(1), &[web(image)]).replace("$NAMESPACE", &cluster.namespace))
}

/// A server of four healthy objects, whose watches then lag until the relay is released.
async fn lagging_server(cluster: &Cluster) -> (Server, Relay) {
    let relay = Relay::start(cluster).await;
    create_apps(cluster, 4).await;
    let file = write_config(cluster, "web:1");
    let server = Server::reading(cluster, &file).kubeconfig(&relay.kubeconfig).start().await;
    all_healthy(&server).await;
    server.comes_to_rest().await;
    relay.tap.lag();
    (server, relay)
}

#[tokio::test]
async fn no_turn_is_given_from_a_cache_that_has_yet_to_show_another_leaders_update() {
    let cluster = Cluster::shared().await;
    let _workloads = cluster.play_workloads();
    let (next, relay) = lagging_server(&cluster).await;

    let earlier = Server::reading(&cluster, &write_config(&cluster, "web:broken")).start().await;
    stops_with(&earlier, 3).await;
    earlier.kill().await;
    next.signal(rustix::process::Signal::HUP);
    next.wait_for_log("is behind the cluster").await;
    relay.release();
    stops_with(&next, 3).await;
    assert_eq!(count_of(&cluster, "web:broken").await, 1);
}

#[tokio::test]
async fn an_update_that_got_no_answer_takes_its_place_in_the_budget() {
    let cluster = Cluster::shared().await;
    let _workloads = cluster.play_workloads();
    let (server, relay) = lagging_server(&cluster).await;

    relay.lose_answers("/deployments/");
    write_config(&cluster, "web:broken");
    server.signal(rustix::process::Signal::HUP);
    server.wait_for_log("is behind the cluster").await;
    assert_eq!(count_of(&cluster, "web:broken").await, 1);
    relay.release();
    stops_with(&server, 3).await;
    assert_eq!(count_of(&cluster, "web:broken").await, 1);
}
