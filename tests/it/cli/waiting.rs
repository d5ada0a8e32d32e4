//! `ring --wait` when the time runs out, or the server is not ready or goes away.

use super::*;

#[tokio::test]
async fn running_out_of_time_has_its_own_code_and_the_work_goes_on() {
    let site = Site::with(&["shop"]).await;
    site.source.hold();
    let ended = site.run("ring apps $NS/shop --wait 300ms -o json").await;
    let receipt = ended.fails(3, "timed out after 300ms with 1 of 1 object unfinished").json();
    site.source.release();
    let settled =
        site.server.get(&format!("/v1/receipts/{}?wait=100s", receipt["id"].as_str().unwrap())).await;
    assert_eq!(settled.expect(200)["state"], "succeeded");
}

#[tokio::test]
async fn a_server_that_is_not_ready_is_waited_for_but_only_with_wait_and_within_it() {
    let cluster = Cluster::shared().await;
    let group = format!("{}.example.com", cluster.namespace);
    let primary = json!({"apiVersion": format!("{group}/v1"), "kind": "App"});
    let config = controllers([json!({"primary": primary, "template": {"children": []}})]);
    let server = Server::builder(&cluster, &config).listening().await;
    let ring = |rest| Cli::new(&format!("ring apps --all -s {}{rest}", server.url));

    ring("").run().await.fails(5, "cache-not-ready");
    ring(" --wait 1s").run().await.fails(5, "cache-not-ready");
    let status = Cli::new(&format!("status -s {}", server.url)).run().await.exits(0);
    assert_has(status.out, "! controller apps is blocked: ");

    let patient = ring(" --wait 110s").spawn();
    patient.says("trying again").await;
    cluster.plane().install_crd(&app_crd(&group)).await.unwrap();
    patient.end().await.fails(1, "no object of the controller apps matched");
}

#[tokio::test]
async fn a_crash_during_the_wait_is_ridden_out_by_ringing_again() {
    let site = Site::with(&["shop"]).await;
    site.source.hold();
    let before = site.source.count();
    let ring = site.command("ring apps $NS/shop --wait 110s").spawn();
    site.source.wait_for(before + 1).await;
    site.server.kill().await;
    ring.says("no answer from").await;

    site.source.release();
    let again = Server::builder(&site.cluster, &config(&site.source, json!({})));
    let again = again.arg("--listen").arg(site.server.url.trim_start_matches("http://")).start().await;
    ring.end().await.exits(0);
    assert_eq!(again.get("/v1/receipts").await.json["items"][0]["state"], "succeeded");
}

#[tokio::test]
async fn a_run_that_a_shutdown_cuts_off_is_not_called_a_failure_but_rung_for_again() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    source.set_json("*", json!({}));
    source.hold();
    cluster.apply_app("shop", json!({})).await;
    let config = config(&source, json!({"drainTimeout": "100ms"}));
    let server = Server::start(&cluster, &config).await;
    source.wait_for(1).await;
    let ring = Cli::new(&format!("ring apps --all --wait 110s -s {}", server.url)).spawn();
    eventually("it has rung", async || server.get("/v1/receipts").await.json["items"][0].is_object()).await;
    server.terminate().await;
    ring.says("stopped before every run had ended").await;

    source.release();
    let address = server.url.trim_start_matches("http://");
    let _again = Server::builder(&cluster, &config).arg("--listen").arg(address).start().await;
    ring.end().await.exits(0);
}

/// A real server takes this path only after 20 seconds, so a stand-in answers at once.
#[tokio::test]
async fn a_pending_receipt_is_read_until_it_settles_and_a_lost_one_is_rung_for_again() {
    let server = Source::start().await;
    let receipt = |state| json!({"id": "r", "state": state, "objects": [{"name": "shop", "state": state}]});
    server.set_json("/v1/reconcile/apps", receipt("pending"));
    server.set_json("/v1/receipts/r", receipt("pending"));
    let rings = || server.requests().iter().filter(|request| request.method == "POST").count();
    let ring = Cli::new(&format!("ring apps --all --wait 110s -s {}", server.url)).spawn();
    server.wait_for(3).await;
    assert_eq!(rings(), 1);

    let expired = json!({"code": "receipt-expired", "detail": "gone"}).to_string();
    server.set("/v1/receipts/r", 410, "application/problem+json", expired);
    eventually("it rings again", async || rings() > 1).await;
    server.set_json("/v1/receipts/r", receipt("superseded"));
    ring.end().await.fails(1, "shop: superseded");
}

#[tokio::test]
async fn a_wait_at_a_standby_outlives_the_leader() {
    let fleet = Fleet::new(&["shop"]).await;
    let leader = fleet.start("first", SHORT_LEASE).await;
    let standby = fleet.start("second", SHORT_LEASE).await;
    leader.comes_to_rest().await;
    let at_standby = |line: &str| Cli::new(line).env("DOORBELL_SERVER", &standby.url);
    assert_has(at_standby("status").run().await.exits(0).out, "This replica stands by; first");

    fleet.paint("green");
    fleet.source.hold();
    let before = fleet.source.count();
    let ring = at_standby("ring apps --all --wait 110s").spawn();
    fleet.source.wait_for(before + 1).await;
    leader.kill().await;
    fleet.source.release();
    ring.end().await.exits(0);
    assert_eq!(fleet.colour_of("shop").await.as_deref(), Some("green"));
    assert_has(at_standby("status").run().await.exits(0).out, "This replica, second");
}
