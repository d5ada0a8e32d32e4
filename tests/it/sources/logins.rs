//! Sources that need others, and answers that are secret.

use k8s_openapi::api::core::v1::{ConfigMap, Event};

use super::*;

#[derive(Default)]
struct Issuer {
    issued: usize,
    /// Tokens up to this number are refused.
    revoked: usize,
}

/// OAuth2's client credentials, and something that they give access to.
fn oauth(issuer: &mut Issuer, request: &Received) -> Response {
    if request.uri.path() == "/token" {
        assert_eq!(request.body, "client_id=shop&grant_type=client_credentials");
        issuer.issued += 1;
        return respond(
            200,
            json!({"access_token": format!("token-{}", issuer.issued), "token_type": "Bearer"}),
        );
    }
    let number: usize =
        header(request, "authorization").strip_prefix("Bearer token-").unwrap().parse().unwrap();
    respond(if number > issuer.revoked { 200 } else { 401 }, json!(number))
}

#[tokio::test]
async fn a_login_is_reused_by_triggers_and_made_anew_once_when_it_is_refused() {
    let (cluster, api) = (Cluster::shared().await, StandIn::start(Issuer::default(), oauth).await);
    let sources = json!({
        "data": {"url": format!("{}/data", api.url), "headers": {"Authorization": "Bearer ${sources.login.access_token}"}},
        "login": {
            "url": format!("{}/token", api.url),
            "headers": {"Content-Type": "application/x-www-form-urlencoded"},
            "body": {"grant_type": "client_credentials", "client_id": "${object.metadata.name}"},
            "secret": true, "maxAge": "1h", "reuse": "always",
        },
    });
    let template = json!({"sources": sources, "status": {"got": "${sources.data}"}});
    let server = serve(&cluster, json!({"template": template})).await;
    assert_eq!(got(&server, &cluster).await, 1);
    assert_eq!(api.take_log(), ["/token 200", "/data 200", "/data 200"]);

    api.state().revoked = 1;
    assert_eq!(got(&server, &cluster).await, 2);
    assert_eq!(api.take_log(), ["/data 401", "/token 200", "/data 200"]);

    // A run that kept logging in would never end.
    api.state().revoked = usize::MAX;
    assert_has(server.run_fails(&cluster, "shop").await, "the answer was 401");
    assert_eq!(api.take_log()[..3], ["/data 401", "/token 200", "/data 401"]);
}

#[tokio::test]
async fn a_source_waits_only_for_those_that_it_needs() {
    let (cluster, slow, quick) = (Cluster::shared().await, Source::start().await, Source::start().await);
    slow.set_json("*", json!(1));
    slow.hold();
    quick.set_json("*", json!("next"));
    let sources = json!({
        "a": {"url": format!("{}/${{sources.b}}/${{sources.c}}", quick.url)},
        "b": {"url": slow.url, "timeout": "100s"},
        "c": {"url": format!("{}/${{sources.d}}", quick.url)},
        "d": {"url": quick.url},
    });
    let release = async {
        quick.wait_for(2).await;
        slow.release();
    };
    let (_server, ()) = tokio::join!(serve(&cluster, copying(sources)), release);
    let paths = Vec::from_iter(quick.requests().iter().map(|request| request.uri.to_string()));
    assert_eq!(paths, ["/", "/next", "/1/next"]);
}

#[tokio::test]
async fn a_secret_answer_reaches_no_error_diff_event_log_or_file() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    source.set_json("/login", json!({"token": "Hunter2 hunter2"}));
    source.set_json("*", json!({}));
    let token = "${sources.login.token}";
    let sources = json!({
        "login": {"url": format!("{}/login", source.url), "secret": true},
        "data": {"url": format!("{}/by/{token}", source.url)},
    });
    let children = [
        manifest::<ConfigMap>(token, json!({"$if": "has(object.spec.name)"})),
        manifest::<ConfigMap>(
            "a",
            json!({"$if": "has(object.spec.label)", "metadata": {"labels": {"a": "${sources.login.token.upperAscii()}"}}}),
        ),
        manifest::<ConfigMap>(
            "b",
            json!({"$if": "has(object.spec.diff)", "data": {"a": token, "b": format!("Bearer {token}")}}),
        ),
    ];
    let require = json!([{"that": "!has(object.spec.message)", "message": format!("it is {token}")}]);
    let template = json!({"sources": sources, "require": require, "children": children});
    let config = controllers([json!({"owns": [resource::<ConfigMap>()], "template": template})]);
    let server = Server::builder(&cluster, &config).state_dir(&cluster.path("state")).start().await;

    let mut seen = String::new();
    for fault in ["name", "label", "message"] {
        cluster.apply_app("shop", json!({fault: true})).await;
        seen += &server.run_fails(&cluster, "shop").await;
    }
    assert_has(&seen, "it is [secret]");
    cluster.apply_app("shop", json!({"none": true})).await;
    source.set("*", 500, "text/plain", "");
    seen += &server.run_fails(&cluster, "shop").await;
    seen += &cluster.json::<App>("shop").await.to_string();
    seen += &json!(cluster.api::<Event>().list(&Default::default()).await.unwrap()).to_string();
    server.terminate().await;
    seen += &server.logs();
    seen += &stored_text(&cluster.path("state"));

    source.set_json("*", json!({}));
    source.set_json("/login", json!({"token": "rotated-away"}));
    cluster.apply_app("shop", json!({"diff": true})).await;
    let server = Server::start(&cluster, &config).await;
    server.run_succeeds(&cluster, "shop").await;
    // A further run would take the change that is to be previewed.
    server.comes_to_rest().await;
    source.set_json("/login", json!({"token": "Hunter2 hunter2"}));
    let dry_run = server.post(&format!("/v1/reconcile/apps/{}/shop?dryRun=true", cluster.namespace)).await;
    seen += &dry_run.text;
    assert_has(dry_run.object(200)["changes"][0]["diff"].to_string(), "Bearer [secret]");
    assert!(!seen.to_lowercase().contains("hunter2") && !seen.contains("rotated-away"), "{seen}");
}

#[tokio::test]
async fn a_secret_in_a_health_message_is_hidden_even_where_the_message_is_cut() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    source.set_json("*", json!({"token": "hunter2-".repeat(500)}));
    cluster.apply_app("shop", json!({})).await;
    let health = json!({"healthy": "false", "degraded": "true", "message": "'refused ' + self.data.token"});
    let template = json!({
        "sources": {"login": {"url": source.url, "secret": true}},
        "children": [manifest::<ConfigMap>("a", json!({"data": {"token": "${sources.login.token}"}}))],
    });
    let owns = [resource_with::<ConfigMap>(json!({"health": health}))];
    let server = Server::start(&cluster, &controllers([json!({"owns": owns, "template": template})])).await;
    let object = server.ring(&cluster, "shop", "until=healthy&wait=100s").await.object(424);
    assert_eq!(object["health"]["children"][0]["message"], "refused [secret]");
    assert!(!format!("{object} {}", server.logs()).contains("hunter2"), "{object}");
}

fn stored_text(folder: &std::path::Path) -> String {
    let read = |path: std::path::PathBuf| match std::fs::read(&path) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(_) => stored_text(&path),
    };
    std::fs::read_dir(folder).unwrap().map(|entry| read(entry.unwrap().path())).collect()
}
