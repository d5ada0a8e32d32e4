//! What `ring` triggers, prints and exits with.

use super::*;

fn names(receipt: &Value) -> Vec<&str> {
    receipt["objects"].as_array().unwrap().iter().map(|object| object["name"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_run_that_succeeds_is_reported_with_the_generation_that_it_saw() {
    let site = Site::with(&["shop"]).await;
    site.cluster.apply_app("shop", json!({"colour": "green"})).await;
    let ended = site.run("ring apps shop -n $NS --wait 100s").await.exits(0);
    assert_eq!(ended.row(&site.cluster.namespace)[1..3], ["succeeded", "2"]);
    assert_eq!(ended.err, "");
}

#[tokio::test]
async fn without_wait_it_returns_before_the_run_and_gives_the_receipt() {
    let site = Site::with(&["shop"]).await;
    site.source.hold();
    assert_has(site.run("ring apps $NS/shop").await.exits(0).out, "/shop triggered (receipt ");
    let receipt = site.run("ring apps $NS/shop -o json").await.exits(0).json();
    let stored = site.server.get(&format!("/v1/receipts/{}", receipt["id"].as_str().unwrap())).await;
    assert_eq!(stored.expect(200)["state"], "pending");
}

#[tokio::test]
async fn objects_are_chosen_by_names_by_label_or_all_at_once() {
    let site = Site::with(&["a", "b", "c"]).await;
    site.cluster.edit::<App>("b", json!({"metadata": {"labels": {"tier": "web"}}})).await;
    for (choice, chosen) in [
        ("a $NS/c -n $NS", &["a", "c"][..]),
        ("-l tier=web", &["b"]),
        ("-l tier!=web -n $NS", &["a", "c"]),
        ("--all -A", &["a", "b", "c"]),
    ] {
        let receipt = site.run(&format!("ring apps {choice} --wait=100s -o json")).await.exits(0).json();
        assert_eq!((names(&receipt).as_slice(), &receipt["state"]), (chosen, &json!("succeeded")));
    }
}

#[tokio::test]
async fn every_failure_is_named_with_its_cause_however_long_the_table() {
    let apps: Vec<_> = (0..24).map(|number| format!("app-{number:02}")).collect();
    let site = Site::with(&apps.iter().map(String::as_str).collect::<Vec<_>>()).await;
    apps[2..].iter().for_each(|name| site.break_app(name));
    let ended = site.run("ring apps --all --wait 100s").await.fails(1, "22 of 24 objects failed");
    for name in &apps[2..] {
        assert_has(ended.err.lines().find(|line| line.contains(name)).unwrap(), "500");
    }
    assert_has(&ended.out, "and 4 more, of which 2 succeeded");
    assert_eq!(site.run("ring apps --all --wait 100s -o wide").await.exits(1).out.lines().count(), 25);
    assert_eq!(site.run("ring apps --all --wait 100s -o json").await.exits(1).json()["state"], "failed");
}

#[tokio::test]
async fn matching_nothing_or_naming_an_absent_object_among_others_is_a_failure() {
    let site = Site::with(&["shop"]).await;
    for line in ["ring apps -l tier=none", "ring apps -l tier=none --wait", "ring apps --all -n elsewhere"] {
        assert_eq!(site.run(line).await.fails(1, "no object of the controller apps matched").out, "");
    }
    site.run("ring apps shop gone -n $NS --wait 100s").await.fails(1, "/gone: no such object");
}

#[tokio::test]
async fn a_refusal_has_its_own_code_and_names_its_cause() {
    let site = Site::with(&["shop"]).await;
    site.run("ring aps shop --wait").await.fails(4, "did you mean `apps`?");
    site.run("ring apps shop").await.fails(4, r#"no App "default/shop""#);
    site.run("ring apps -l a=(").await.fails(4, "invalid-selector");
    assert_eq!(site.run("ring apps gone -n $NS -o json").await.fails(4, "object-not-found").out, "");
}

#[tokio::test]
async fn an_unset_shell_variable_never_widens_a_trigger_or_skips_the_wait() {
    let site = Site::with(&["shop"]).await;
    for line in [
        "ring apps",
        "ring apps ''",
        "ring '' $NS/shop",
        "ring apps /shop",
        "ring apps $NS/",
        "ring apps .. -n $NS",
        "ring apps --all -n ''",
        "ring apps shop --all",
        "ring apps $NS/shop -n other",
        "ring apps $NS/shop --wait=",
        "ring apps $NS/shop --wait 0s",
        "ring apps $NS/shop --wait 30",
        "ring apps $NS/shop --server ''",
        "ring apps $NS/shop --token ''",
    ] {
        assert_eq!(site.run(line).await.code, Some(2), "{line}");
    }
    site.run("ring apps -l ''").await.fails(4, "labelSelector is empty");
    assert_eq!(site.server.get("/v1/receipts").await.json["items"], json!([]));
}

#[tokio::test]
async fn a_bare_name_is_in_default_or_is_cluster_scoped() {
    let cluster = Cluster::shared().await;
    let [one, two] = ["one", "two?#"].map(|name| format!("{}:{name}", cluster.namespace));
    cluster_role(&cluster, &one).await;
    cluster_role(&cluster, &two).await;
    let apps = kube::Api::namespaced(cluster.client.clone(), "default");
    apps.create(&Default::default(), &App::new(&cluster.namespace, json!({}))).await.unwrap();
    let primary =
        json!({"apiVersion": "example.com/v1", "kind": "App", "fieldSelector": "metadata.name=$NAMESPACE"});
    let template = json!({"children": []});
    let config = controllers([json!({"primary": primary, "template": template}), roles_controller(template)]);
    let server = Server::start(&cluster, &config).await;

    let shop = &cluster.namespace;
    for (line, namespace) in [
        (format!("ring roles {two} --wait 100s"), Value::Null),
        (format!("ring roles {one} {two} --wait 100s"), Value::Null),
        (format!("ring apps {shop} --wait 100s"), json!("default")),
        (format!("ring apps {shop} {shop} --wait 100s"), json!("default")),
    ] {
        let receipt = Cli::new(&format!("{line} -o json -s {}", server.url)).run().await.exits(0).json();
        assert_eq!(receipt["objects"][0]["namespace"], namespace, "{line}");
    }
    let why = Cli::new(&format!("why roles {two} -s {}", server.url)).run().await.exits(0);
    assert_eq!(why.row("Object:")[1..], ["ClusterRole", &two]);
}
