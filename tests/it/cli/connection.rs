//! Servers, tokens and certificates.

use super::*;

async fn guarded(cluster: &Cluster, mut settings: Value) -> Server {
    let token = |name: &str, allow| json!({"name": name, "file": cluster.write(name, format!("{name}-secret\n")), "allow": allow});
    settings["auth"] = json!({"tokens": [token("ci", ["trigger"]), token("viewer", ["read"])]});
    settings["controllers"] =
        json!([{"name": "apps", "primary": resource::<App>(), "template": {"children": []}}]);
    cluster.apply_app("shop", json!({})).await;
    Server::builder(cluster, &settings.to_string()).listening().await
}

#[tokio::test]
async fn a_flag_outranks_the_environment_which_outranks_the_file() {
    let cluster = Cluster::shared().await;
    let server = guarded(&cluster, json!({})).await;
    let saved = format!("\u{feff}server: {}/\r\ntokenFile: token\r\n", server.url);
    let ring = |flags: &str| {
        let cli = Cli::new(&format!("ring apps --all --wait 100s{flags}"));
        cli.saved("client.yaml", &saved).saved("token", "\u{feff}ci-secret\r\n")
    };
    ring("").run().await.exits(0);
    ring("").env("DOORBELL_TOKEN", "").env("DOORBELL_SERVER", "").run().await.exits(0);
    ring("").env("DOORBELL_TOKEN", "viewer-secret").run().await.fails(4, "forbidden");
    ring("").env("DOORBELL_TOKEN_FILE", cluster.path("viewer")).run().await.fails(4, "forbidden");
    let by_flag = format!(" --token-file {}", cluster.path("ci").display());
    ring(&by_flag).env("DOORBELL_TOKEN", "viewer-secret").run().await.exits(0);

    let wrong = ring(" --token hunter2").run().await.fails(4, "unauthenticated");
    let broken = ring("").env("DOORBELL_TOKEN", "hunter2\nx").run().await.fails(2, "line break");
    let help = ring(" --help").env("DOORBELL_TOKEN", "hunter2").run().await.exits(0);
    assert!(!format!("{wrong:?}{broken:?}{help:?}").contains("hunter2"));
    ring(" --token-file absent").run().await.fails(2, "absent");
    ring(" --client-config absent.yaml").run().await.fails(2, "absent.yaml: cannot read");
}

#[tokio::test]
async fn a_saved_token_goes_to_no_other_server() {
    let (saved, other) = (Source::start().await, Source::start().await);
    let file = format!("{{server: '{}', token: hunter2}}", saved.url);
    for server in [&saved, &other] {
        Cli::new(&format!("status -s {}/nested", server.url))
            .saved("client.yaml", &file)
            .run()
            .await
            .fails(5, "not as Doorbell does");
        assert_eq!(server.requests()[0].uri, "/nested/v1/controllers");
    }
    assert_eq!(saved.requests()[0].headers["authorization"], "Bearer hunter2");
    assert!(!other.requests()[0].headers.contains_key("authorization"));
}

#[tokio::test]
async fn a_private_ca_is_trusted_only_when_it_is_given() {
    let cluster = Cluster::shared().await;
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let certificate = cluster.write("tls.crt", issued.cert.pem());
    let key = cluster.write("tls.key", issued.signing_key.serialize_pem());
    let server = guarded(&cluster, json!({"tls": {"certFile": certificate, "keyFile": key}})).await;
    let ring = || Cli::new(&format!("ring apps --all --wait 100s --token ci-secret -s {}", server.url));
    ring().run().await.fails(5, "give its CA with --ca-file");
    ring().env("DOORBELL_CA_FILE", &key).run().await.fails(2, "holds no certificate");
    ring().env("DOORBELL_CA_FILE", &certificate).run().await.exits(0);
}

#[tokio::test]
async fn callers_over_their_rate_take_turns_within_their_wait() {
    let cluster = Cluster::shared().await;
    let server = guarded(&cluster, json!({"limits": {"requestsPerSecond": 1, "burst": 1}})).await;
    server.ready().await;
    let ring = || Cli::new(&format!("ring apps --all --wait 100s --token ci-secret -s {}", server.url)).run();
    eventually("a caller is held back", async || {
        let ended = futures::future::join_all([ring(), ring(), ring()]).await;
        let errors: String = ended.into_iter().map(|ended| ended.exits(0).err).collect();
        errors.contains("(rate-limited); trying again")
    })
    .await;
}

#[tokio::test]
async fn a_retry_after_that_outlasts_the_wait_ends_it_with_no_second_request() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let busy = async || (http::StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "18446744073709551615")]);
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(busy)).into_future());
    let ended = Cli::new(&format!("ring apps --all --wait 1h -s {url}")).run().await.fails(5, "answered 503");
    assert!(!ended.err.contains("trying again"), "{}", ended.err);
}

#[tokio::test]
async fn only_a_receipt_counts_as_success() {
    let other = Source::start().await;
    for (status, body, cause) in [
        (200, "<h1>Sign in</h1>", "200 OK, and not as Doorbell does"),
        (200, "{}", "missing field `id`"),
        (404, "nothing here", "404 Not Found, and not as Doorbell does"),
        (302, "", "302 Found, and not as Doorbell does"),
    ] {
        other.set("*", status, "text/html", body);
        Cli::new(&format!("ring apps shop --wait -s {}", other.url)).run().await.fails(5, cause);
    }
}

#[tokio::test]
async fn a_server_that_was_never_reached_is_not_waited_for() {
    // Bound, so that nothing else gets the port, but not listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    for line in ["ring apps shop --wait 1h", "status", "why apps shop"] {
        Cli::new(&format!("{line} -s {url}"))
            .run()
            .await
            .fails(5, &format!("no answer from {url}: Connection refused"));
    }
}
