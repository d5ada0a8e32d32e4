//! The commands as a person runs them: `check`, `render`, `schema`, and how `serve` starts and stops.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/app");

/// Runs in the example's folder, where no cluster can be found. Gives the output, or the error output.
fn doorbell(arguments: &[&str]) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_doorbell"));
    command.args(arguments).current_dir(EXAMPLE).env_clear().env("HOME", EXAMPLE);
    let output = command.output().unwrap();
    match output.status.code() {
        Some(0) => Ok(String::from_utf8(output.stdout).unwrap()),
        Some(1) => Err(String::from_utf8(output.stderr).unwrap()),
        _ => panic!("{output:?}"),
    }
}

#[test]
fn check_and_serve_name_the_file_line_and_key_of_a_mistake() {
    assert_eq!(doorbell(&["check", "--config", "doorbell.yaml"]).unwrap(), "doorbell.yaml is valid\n");
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    std::fs::write(path, "caches:\n  - apiVersion: v1\n    kind: Pod\n    labelSelector: 'a in b'\n")
        .unwrap();
    for command in ["check", "serve"] {
        let error = doorbell(&[command, "--config", path]).unwrap_err();
        assert!(error.starts_with(&format!("error: {path}:4: caches[0].labelSelector: ")), "{error}");
    }
    assert_has(doorbell(&["check", "--config", "absent.yaml"]).unwrap_err(), "absent.yaml: cannot read");
}

#[test]
fn render_prints_the_children_with_no_cluster() {
    let arguments = ["render", "--config", "doorbell.yaml", "--source", "flags=flags/shop.json", "shop.yaml"];
    let output = doorbell(&arguments).unwrap();
    let children: Vec<Value> = serde_saphyr::from_multiple(&output).unwrap();
    let kinds: Vec<_> = children.iter().map(|child| child["kind"].as_str().unwrap()).collect();
    assert_eq!(kinds, ["ConfigMap", "Deployment", "Service"]);
    assert_eq!(
        children[0]["data"],
        json!({"COLOUR": "blue", "FLAGS": r#"{"checkout":true,"colour":"blue"}"#})
    );
    assert_eq!(children[1]["spec"]["replicas"], 2);
    assert_has(output, "#   colour: blue");
    assert_has(doorbell(&["render", "-c", "doorbell.yaml", "crd.yaml"]).unwrap_err(), "no controller");
}

#[test]
fn render_refuses_the_children_that_a_run_would() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, content: Value| {
        std::fs::write(folder.path().join(name), content.to_string()).unwrap();
        folder.path().join(name).display().to_string()
    };
    let kind = json!({"apiVersion": "v1", "kind": "ConfigMap"});
    let child = json!({"$forEach": "object.spec", "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "${item.name}"}});
    let controller = json!({"name": "a", "primary": kind, "owns": [kind], "template": {"children": [child]}});
    let config = write("config.json", json!({"controllers": [controller]}));
    let render = |items: Value| {
        let object =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "spec": items});
        doorbell(&["render", "-c", &config, "-n", "shop", &write("object.json", object)])
    };
    assert_has(render(json!([{"name": "b"}])).unwrap(), "namespace: shop");
    assert_has(render(json!([{"name": "b"}, {"name": "b"}])).unwrap_err(), "shop/b: it is asked for twice");
    assert_has(render(json!([{"name": "b/c"}])).unwrap_err(), r#"the child ConfigMap "b/c""#);
    assert_has(render(json!([{"name": "b"}, {}])).unwrap_err(), "template.children[0], item 1: ");
}

#[test]
fn the_schema_describes_every_key_and_the_manual_names_it() {
    let schema: Value = doorbell(&["schema"]).unwrap().parse().unwrap();
    let pages = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap();
    let manual: String =
        pages.filter_map(|page| std::fs::read_to_string(page.unwrap().path()).ok()).collect();
    let sections = schema["definitions"].as_object().unwrap().values().chain([&schema]);
    let keys: Vec<_> = sections.filter_map(|section| section["properties"].as_object()).flatten().collect();
    assert!(keys.len() > 30);
    for (key, property) in keys {
        assert!(property["description"].is_string(), "`{key}` has no doc comment");
        assert!(manual.contains(key), "`{key}` is not in docs/");
    }
}

#[test]
fn serve_refuses_to_listen_beyond_loopback_without_auth() {
    let error = doorbell(&["serve", "--config", "doorbell.yaml", "--listen", "0.0.0.0:0"]).unwrap_err();
    assert_has(error, "is not loopback");
}

#[test]
fn with_no_kubeconfig_serve_says_so_in_one_line() {
    let error = doorbell(&["serve", "--config", "doorbell.yaml", "--listen", "127.0.0.1:0"]).unwrap_err();
    assert!(error.starts_with("error: no cluster: ") && error.lines().count() == 1, "{error}");
}

#[tokio::test]
async fn with_an_unreachable_cluster_serve_says_so_in_one_line() {
    let cluster = Cluster::shared().await;
    let proxy = Proxy::to_api_server(&cluster).await;
    proxy.cut().await;
    let kubeconfig = cluster.kubeconfig_with(None, Some(&proxy.url()));
    let server =
        Server::builder(&cluster, &controllers([json!({"template": {}})])).kubeconfig(&kubeconfig).spawn();
    assert_eq!(server.exited().await.code(), Some(1));
    assert_has(server.logs(), &format!("error: no cluster answers at {}", proxy.url()));
    assert_eq!(server.logs().lines().count(), 1);
}

#[tokio::test]
async fn sigterm_lets_a_run_finish_and_answers_its_caller() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    source.set_json("*", json!({"n": 1}));
    let sources = json!({"slow": {"url": source.url, "timeout": "100s"}});
    let config =
        controllers([json!({"template": {"sources": sources, "status": {"n": "${sources.slow.n}"}}})]);
    let server = Server::builder(&cluster, &config).arg("--log-format=json").start().await;
    cluster.apply_app("shop", json!({})).await;
    eventually("the App has a status", async || cluster.json::<App>("shop").await["status"].is_object())
        .await;

    source.set_json("*", json!({"n": 2}));
    source.hold();
    let stop = async {
        source.wait_for(2).await;
        server.signal(Signal::TERM);
        server.wait_for_log("draining").await;
        source.release();
    };
    tokio::join!(server.run_succeeds(&cluster, "shop"), stop);
    assert!(server.exited().await.success());
    assert_eq!(cluster.json::<App>("shop").await["status"]["n"], 2);
    for line in server.logs().lines() {
        assert!(line.parse::<Value>().is_ok_and(|line| line["level"].is_string()), "{line}");
    }
}
