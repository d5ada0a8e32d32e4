//! The answers of the HTTP API, to good requests and to bad ones.

use doorbell::Auth;
use k8s_openapi::api::core::v1::ConfigMap;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{App, Operator, Reply, Served, eventually};

#[track_caller]
fn assert_problem(reply: &Reply, status: u16, code: &str, detail: &str) {
    assert_eq!((reply.status, reply.json["code"].as_str()), (status, Some(code)), "{}", reply.text);
    assert_eq!(reply.headers["content-type"], "application/problem+json");
    assert_eq!(reply.json["status"], status);
    assert!(reply.json["detail"].as_str().unwrap().contains(detail), "{}", reply.text);
}

fn names(items: &Value) -> Vec<&str> {
    let name = |item| Value::pointer(item, "/metadata/name").unwrap_or(&item["name"]).as_str().unwrap();
    items.as_array().unwrap().iter().map(name).collect()
}

#[tokio::test]
async fn a_triggers_status_tells_a_pipeline_how_it_went() {
    let operator = Operator::new().await;
    for name in ["fine", "fail", "wait"] {
        operator
            .cluster
            .apply::<App>(name, json!({"metadata": {"labels": {"kind": name}}, "spec": {"do": name}}))
            .await;
    }
    let (_, recorder) = operator.record(operator.apps("apps"));
    let http = operator.serve().await;

    let accepted = http.post("/v1/reconcile/apps/$NS/fine", "any body is ignored").await;
    let location = format!("{}?wait=100s", accepted.headers["location"].to_str().unwrap());
    assert_eq!(http.get(&location).await.expect(200)["id"], accepted.expect(202)["id"]);

    let failed = http.post("/v1/reconcile/apps/$NS/fail?wait=100s", "").await;
    assert_problem(&failed, 424, "reconcile-failed", "/fail: the database is down");
    assert_eq!(failed.json["receipt"]["objects"][0]["error"], "the database is down");

    let late = http.post("/v1/reconcile/apps/$NS/wait?wait=10ms", "").await;
    assert_problem(&late, 504, "wait-timeout", "10ms");
    assert_problem(&http.post("/v1/reconcile/apps/$NS/wait?wait=0s", "").await, 504, "wait-timeout", "0s");
    recorder.permits.add_permits(100);
    let id = late.json["receipt"]["id"].as_str().unwrap();
    assert_eq!(http.get(&format!("/v1/receipts/{id}?wait=100s")).await.expect(200)["state"], "succeeded");

    let many = async |body| http.post("/v1/reconcile/apps?wait=100s", body).await;
    let selected =
        many("\u{feff}{\r\n\"labelSelector\": \"kind!=fail\", \"namespace\": \"$NS\", \"all\": null}").await;
    assert_eq!(names(&selected.expect(200)["objects"]), ["fine", "wait"]);
    assert_problem(&many(r#"{"labelSelector":"kind=other"}"#).await, 424, "nothing-matched", "no object");
    let object = |name| json!({"namespace": "$NS", "name": name});
    let named = json!({"objects": [object("fine"), object("gone"), object("fine")]}).to_string();
    let objects = many(&named).await.expect(424)["receipt"]["objects"].take();
    assert_eq!(
        (names(&objects), &objects[0]["state"], &objects[1]["state"]),
        (vec!["fine", "gone"], &json!("succeeded"), &json!("notFound"))
    );

    let recent = http.get("/v1/receipts").await.expect(200);
    assert_eq!([&recent["items"][0]["state"], &recent["items"][0]["object"]["name"]], ["failed", "gone"]);
}

#[tokio::test]
async fn bad_input_gets_a_problem_that_names_it_and_triggers_nothing() {
    let operator = Operator::new().await;
    operator.cluster.apply_app("shop", json!({})).await;
    operator.record(operator.apps("apps"));
    let http = operator.serve().await;

    let too_many = json!({"objects": vec![json!({"namespace": "a", "name": "b"}); 10_001]}).to_string();
    let (too_large, too_deep) = (" ".repeat(2 << 20), format!(r#"{{"objects":{}"#, "[".repeat(100_000)));
    for (body, status, code, detail) in [
        ("", 400, "invalid-body", "empty"),
        ("{}", 400, "invalid-body", "exactly one"),
        ("[]", 400, "invalid-body", "not a JSON object"),
        ("// all\n{}", 400, "invalid-body", "starts with '/'"),
        (r#"{"all":true,"namespace":""}"#, 400, "invalid-body", "`namespace` is empty"),
        (r#"{"labelSelector":"a","namespace":"-"}"#, 400, "invalid-body", "have a namespace"),
        (r#"{"all":true"#, 400, "invalid-body", "not JSON"),
        (r#"{"all":false}"#, 400, "invalid-body", "exactly one"),
        (r#"{"all":"yes"}"#, 400, "invalid-body", "all: invalid type"),
        (r#"{"all":true,"labelSelector":"a=b"}"#, 400, "invalid-body", "exactly one"),
        (r#"{"selector":"a=b"}"#, 400, "invalid-body", "unknown field `selector`"),
        (r#"{"labelSelector":" "}"#, 400, "invalid-selector", "empty"),
        (r#"{"labelSelector":"a in b"}"#, 400, "invalid-selector", "a in b"),
        (r#"{"objects":[]}"#, 400, "invalid-body", "1 to 10000"),
        (r#"{"objects":[{"name":"shop"}]}"#, 400, "invalid-body", "objects[0] lacks its namespace"),
        (r#"{"objects":[{"namespace":"a","name":"../b"}]}"#, 400, "invalid-body", "objects[0]"),
        (&too_many, 400, "invalid-body", "not 10001"),
        (&too_deep, 400, "invalid-body", "objects[0]"),
        (&too_large, 413, "body-too-large", "1048576 bytes"),
    ] {
        assert_problem(&http.post("/v1/reconcile/apps", body).await, status, code, detail);
    }
    for (path, status, code, detail) in [
        ("/v1/reconcile/apps/$NS/shop?wait=30", 400, "invalid-parameter", r#"wait: "30" is not a duration"#),
        ("/v1/reconcile/apps/$NS/shop?wait=2h", 400, "invalid-parameter", "limit of 1h"),
        ("/v1/reconcile/apps/$NS/shop?wiat=30s", 400, "invalid-parameter", "wiat"),
        ("/v1/reconcile/apps/shop", 404, "unknown-route", "lacks its namespace"),
        ("/v1/reconcile/apps/-/shop", 404, "object-not-found", "have a namespace"),
        ("/v1/reconcile/apps/$NS/blog", 404, "object-not-found", "blog"),
        ("/v1/reconcile/apps/$NS/..%2Fshop", 404, "object-not-found", "cannot be an object's name"),
        ("/v1/reconcile/aps/$NS/shop", 404, "unknown-controller", "did you mean `apps`?"),
        ("/v1/controllers", 405, "method-not-allowed", "POST"),
    ] {
        assert_problem(&http.post(path, "").await, status, code, detail);
    }
    for (path, status, code, detail) in [
        ("/v1/receipts/nonsense", 404, "unknown-receipt", "nonsense"),
        ("/v1/receipts/0123456789abcdef-1", 410, "receipt-expired", "earlier process"),
        ("/v1/caches/app.example.com/objects", 404, "unknown-cache", "did you mean `apps.example.com`?"),
        ("/v1/caches/apps.example.com/objects?labelSelector=%3Dx", 400, "invalid-selector", "=x"),
        ("/v1/caches/apps.example.com/objects?limit=-1", 400, "invalid-parameter", "limit"),
        ("/v1/caches/apps.example.com/objects?continue=x", 400, "invalid-cursor", "cursor"),
        ("/v1/caches/apps.example.com/objects/shop", 404, "unknown-route", "lacks its namespace"),
        ("/v1/caches/apps.example.com/changes?after=eyJlIjo3LCJzIjoyfQ", 410, "cursor-expired", "cursor"),
    ] {
        assert_problem(&http.get(path).await, status, code, detail);
    }
    assert_eq!(http.get("/v1/receipts").await.json["items"], json!([]));
}

#[tokio::test]
async fn an_objects_history_tells_its_runs_its_error_and_its_next_run() {
    let operator = Operator::new().await;
    operator.cluster.apply_app("shop", json!({})).await;
    let (_, recorder) = operator.record(operator.apps("apps"));
    let http = operator.serve().await;
    recorder.wait_for_runs(1).await;
    operator.cluster.apply_app("shop", json!({"do": "refuse"})).await;
    eventually("it fails", async || http.get("/v1/controllers").await.json["items"][0]["failing"] == 1).await;

    let history = http.get("/v1/controllers/apps/objects/$NS/shop").await.expect(200);
    let runs = history["runs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|run| json!([run["causes"], run["outcome"], run["generation"]]));
    assert_eq!(
        Vec::from_iter(runs),
        [json!([["primary"], "failed", 2]), json!([["startup"], "succeeded", 1])]
    );
    assert_eq!([&history["error"], &history["causes"][0]], ["the spec makes no sense", "resync"]);
    assert!(
        history["nextRunAt"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() > jiff::Timestamp::now()
    );
    assert_eq!(names(&http.get("/v1/controllers/apps/queue").await.json["failing"]), ["shop"]);

    operator.cluster.delete::<App>("shop").await;
    eventually("it is forgotten", async || {
        http.get("/v1/controllers/apps/objects/$NS/shop").await.status == 404
    })
    .await;
    assert_eq!(http.get("/v1/controllers/apps").await.json["failing"], 0);
}

#[tokio::test]
async fn cached_objects_are_served_whole_in_snapshot_pages_and_with_etags() {
    let operator = Operator::new().await;
    let put = async |name: &str, tier: &str| {
        let fields = json!({"metadata": {"labels": {"tier": tier}}, "data": {"text": "é\n".repeat(20_000)}});
        operator.cluster.apply::<ConfigMap>(name, fields).await
    };
    let mut a = put("a", "web").await;
    for (name, tier) in [("b", "db"), ("c", "web"), ("d", "web")] {
        put(name, tier).await;
    }
    operator.bell.standalone_cache::<ConfigMap>(operator.scope()).unwrap();
    operator.bell.standalone_cache::<App>(operator.scope().expose(false)).unwrap();
    let http = operator.serve().await;
    assert_problem(&http.get("/v1/caches/apps.example.com/objects").await, 403, "not-exposed", "expose");

    let one = http.get("/v1/caches/configmaps/objects/$NS/a").await;
    a.metadata.managed_fields = None;
    assert_eq!(one.json, json!(a));
    let conditional = async || {
        Reply::to(
            http.request(Method::GET, "/v1/caches/configmaps/objects/$NS/a")
                .header("if-none-match", &one.headers["etag"]),
        )
        .await
        .status
    };
    assert_eq!(conditional().await, 304);

    let page = "/v1/caches/configmaps/objects?namespace=$NS&labelSelector=tier%3Dweb&limit=2";
    let first = http.get(page).await.expect(200);
    operator.cluster.delete::<ConfigMap>("d").await;
    put("e", "web").await;
    put("a", "db").await;
    eventually("the cache has changed", async || conditional().await == 200).await;
    let second = http
        .get(&format!("{page}&continue={}", first["metadata"]["continue"].as_str().unwrap()))
        .await
        .expect(200);
    assert_eq!((names(&first["items"]), names(&second["items"])), (vec!["a", "c"], vec!["d"]));
    assert_eq!(second["metadata"], json!({"resourceVersion": first["metadata"]["resourceVersion"]}));
    assert_eq!(names(&http.get("/v1/caches/configmaps/objects").await.json["items"]), ["a", "b", "c", "e"]);

    let compressed =
        http.request(Method::GET, "/v1/caches/configmaps/objects").header("accept-encoding", "gzip");
    let headers = compressed.send().await.unwrap().headers().clone();
    assert!(headers["content-encoding"] == "gzip" && headers.contains_key("x-request-id"));
}

#[tokio::test]
async fn the_router_nests_in_another_and_its_locations_follow() {
    let operator = Operator::new().await;
    operator.cluster.apply_app("shop", json!({})).await;
    operator.record(operator.apps("apps"));
    let own = axum::Router::new().route("/hello", axum::routing::get(async || "hello"));
    let http =
        Served::start(own.nest("/bell", operator.bell.router(Auth::loopback())), &operator.cluster.namespace)
            .await;
    operator.bell.wait_until_ready().await;

    assert_eq!(http.get("/hello").await.text, "hello");
    let accepted = http.post("/bell/v1/reconcile/apps/$NS/shop", "").await;
    assert_eq!(
        http.get(accepted.headers["location"].to_str().unwrap()).await.expect(200)["controller"],
        "apps"
    );
}
