//! Triggers go first: before a backlog, a bulk trigger and a backoff.

use std::time::Duration;

use doorbell::Cause;
use serde_json::json;

use crate::support::{Operator, eventually};

#[tokio::test]
async fn a_trigger_starts_next_behind_a_backlog_of_a_thousand_and_behind_a_bulk_trigger() {
    let operator = Operator::new().await;
    operator.create_apps(1001, json!({"do": "wait"})).await;
    let (_, recorder) = operator.record(operator.apps("apps").concurrency(1));
    let http = operator.serve().await;
    recorder.wait_for_runs(1).await;
    let starts_next = async |name: &str| {
        let before = recorder.runs().len();
        http.post(&format!("/v1/reconcile/apps/$NS/{name}"), "").await.expect(202);
        recorder.permits.add_permits(1);
        recorder.wait_for_runs(before + 1).await;
        assert_eq!(recorder.runs()[before].name, name);
    };

    assert_eq!(http.get("/v1/controllers/apps").await.json["lanes"]["background"], 1000);
    starts_next("app-999").await;
    assert_eq!(http.post("/v1/reconcile/apps", r#"{"all":true}"#).await.expect(202)["matched"], 1001);
    starts_next("app-998").await;
}

#[tokio::test]
async fn a_trigger_cuts_a_backoff_short_down_to_the_minimum_interval() {
    let operator = Operator::new().await;
    operator.cluster.apply_app("shop", json!({"do": "postpone"})).await;
    let interval = Duration::from_millis(100);
    let (apps, recorder) = operator.record(operator.apps("apps").min_interval(interval));
    let http = operator.serve().await;

    // Each failure puts the retry minutes away, past the time that a ring waits.
    let mut starts = Vec::new();
    for _ in 0..13 {
        starts.push(operator.ring(&apps, "shop").await.objects[0].started_at.unwrap());
    }
    assert_eq!(recorder.runs().last().unwrap().causes, [Cause::Trigger]);
    assert!(starts[12].duration_since(starts[0]).unsigned_abs() >= 11 * interval);
    eventually("it backs off", async || {
        http.get("/v1/controllers/apps/objects/$NS/shop").await.json["state"] == "backingOff"
    })
    .await;
}

#[tokio::test]
async fn a_burst_of_triggers_during_an_outage_does_not_put_off_the_retry() {
    let operator = Operator::new().await;
    operator.cluster.apply_app("shop", json!({"do": "fail"})).await;
    let (apps, recorder) = operator.record(operator.apps("apps").min_interval(Duration::ZERO));
    let _serving = operator.serve().await;
    for _ in 0..12 {
        operator.ring(&apps, "shop").await;
    }
    // Twelve doublings would be longer than this waits.
    eventually("it is retried", async || recorder.runs().last().unwrap().causes == [Cause::Retry]).await;
}
