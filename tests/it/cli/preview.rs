//! A pipeline that previews a change, applies it, and waits until it works.

use k8s_openapi::api::apps::v1::Deployment;

use super::*;

fn config(cluster: &Cluster, image: &str) -> String {
    let template = json!({"children": [deployment("${object.metadata.name}", image)]});
    controllers([json!({"owns": [resource::<Deployment>()], "template": template})])
        .replace("$NAMESPACE", &cluster.namespace)
}

#[tokio::test]
async fn ring_status_and_why_tell_of_changes_and_health() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    let _workloads = cluster.play_workloads();
    cluster.apply_app("shop", json!({})).await;
    source.set_json("*", json!({"image": "web:1"}));
    let mut config: Value = config(&cluster, "${sources.site.image}").parse().unwrap();
    config["controllers"][0]["template"]["sources"] = json!({"site": {"url": source.url}});
    let site = Site { server: Server::start(&cluster, &config.to_string()).await, cluster, source };
    assert_has(site.run("ring apps $NS/shop --until healthy").await.exits(0).out, "created Deployment");
    site.server.comes_to_rest().await;
    assert_eq!(site.run("ring apps $NS/shop --dry-run").await.exits(0).out, "Nothing would change.\n");

    site.source.hold();
    site.run("ring apps $NS/shop --dry-run --wait 100ms").await.fails(3, "did not end within 100ms");
    site.source.release();

    site.source.set_json("*", json!({"image": "web:broken"}));
    assert_has(site.run("ring apps $NS/shop --dry-run").await.exits(0).out, "image: web:broken");
    let ended = site.run("ring apps $NS/shop --until healthy").await.fails(1, "ProgressDeadlineExceeded");
    assert_has(ended.out, "shop: spec.template.spec.containers[name=web].image");
    eventually("the last run has seen it", async || {
        site.server.history(&site.cluster, "shop").await["health"]["state"] == "degraded"
    })
    .await;
    site.server.comes_to_rest().await;
    assert_eq!(
        site.run("status").await.exits(0).row(&format!("{}/shop", site.cluster.namespace))[2],
        "degraded"
    );
    let why = site.run("why apps $NS/shop").await.exits(0);
    assert_eq!(why.row("State:"), ["State:", "degraded"]);
    assert_has(why.out, "updated Deployment");
}

#[tokio::test]
async fn a_ring_of_many_fails_with_the_first_degraded_child_while_others_are_in_progress() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    let _workloads = cluster.play_workloads();
    cluster.apply_app("shop", json!({"tag": "broken"})).await;
    cluster.apply_app("blog", json!({"tag": "slow"})).await;
    let server = Server::start(&cluster, &config(&cluster, "web:${object.spec.tag}")).await;
    let site = Site { server, cluster, source };
    site.run("ring apps --all --until healthy --wait 100s").await.fails(1, "ProgressDeadlineExceeded");
}

#[tokio::test]
async fn diff_shows_what_a_configuration_or_an_edit_would_change_with_no_server() {
    let cluster = Cluster::shared().await;
    cluster.apply_app("shop", json!({"tag": "1"})).await;
    let served = config(&cluster, "web:${object.spec.tag}");
    let server = Server::start(&cluster, &served).await;
    server.run_succeeds(&cluster, "shop").await;
    server.terminate().await;
    let diff = async |config: &str, more: &str| {
        let line = format!(
            "diff --config {} -n {}{more}",
            cluster.write("doorbell.yaml", config).display(),
            cluster.namespace
        );
        Cli::new(&line).env("KUBECONFIG", cluster.plane().kubeconfig()).run().await
    };

    assert_eq!(diff(&served, "").await.exits(0).out, "");
    assert_has(
        diff(&config(&cluster, "mirror/web:${object.spec.tag}"), "").await.exits(1).out,
        "image: mirror/web:1",
    );
    let edits = ["shop", "blog"]
        .map(|name| manifest::<App>(name, json!({"spec": {"tag": "2"}})).to_string())
        .join("\n---\n");
    let out =
        diff(&served, &format!(" -f {}", cluster.write("apps.yaml", edits).display())).await.exits(1).out;
    assert_has(&out, "/blog would be created");
    assert_has(&out, "/shop would be updated");
    diff(&config(&cluster, "${object.spec.missing}"), "").await.fails(2, "there is no field `missing`");
    diff(&served.replace("example.com/v1", "absent.example.com/v1"), "").await.fails(2, "does not serve");
    assert_eq!(
        (cluster.images().await, cluster.names::<App>().await),
        (vec!["web:1".to_owned()], vec!["shop".to_owned()])
    );
}
