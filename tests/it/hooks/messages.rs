//! What a hook is sent, and what its answer does.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Secret, Service};

use super::*;

#[tokio::test]
async fn a_composite_hook_gets_every_field_and_is_called_again_with_the_children_it_asked_for() {
    let cluster = Cluster::shared().await;
    let hook = Hook::answering(json!({"children": [config_map("a", json!({"k": "v"}))]})).await;
    let mut controller = controller(&hook, json!({}));
    controller["owns"] =
        json!([resource::<ConfigMap>(), resource_with::<Deployment>(json!({"update": "OnDelete"}))]);
    let _server = serve_shop(&cluster, controller).await;

    let second =
        hook.called("with its child", |call| call.body["children"]["ConfigMap.v1"]["a"].is_object()).await;
    let first = hook.calls().remove(0);
    assert_eq!((&*first.method, &*first.headers["Content-Type"]), ("POST", "application/json"));
    assert_eq!(keys(&first.body), ["children", "controller", "finalizing", "parent", "related"]);
    assert_eq!(first.body["children"], json!({"ConfigMap.v1": {}, "Deployment.apps/v1": {}}));
    assert_eq!((&first.body["related"], &first.body["finalizing"]), (&json!({}), &json!(false)));
    let definition = json!({
        "apiVersion": "metacontroller.k8s.io/v1alpha1",
        "kind": "CompositeController",
        "metadata": {"name": "apps"},
        "spec": {
            "parentResource": {"apiVersion": "example.com/v1", "resource": "apps"},
            "childResources": [
                {"apiVersion": "v1", "resource": "configmaps", "updateStrategy": {"method": "InPlace"}},
                {"apiVersion": "apps/v1", "resource": "deployments", "updateStrategy": {"method": "OnDelete"}},
            ],
            "hooks": {"sync": {"version": "v1", "webhook": {"url": hook.url("/sync"), "timeout": "10s"}}},
        },
        "status": {},
    });
    assert_eq!(first.body["controller"], definition);

    let (parent, child) = (&second.body["parent"], &second.body["children"]["ConfigMap.v1"]["a"]);
    assert_eq!(
        (&parent["kind"], &child["kind"], &child["data"]["k"]),
        (&json!("App"), &json!("ConfigMap"), &json!("v"))
    );
    let owner = json!({
        "apiVersion": "example.com/v1", "kind": "App", "name": "shop", "uid": parent["metadata"]["uid"],
        "controller": true, "blockOwnerDeletion": true,
    });
    assert_eq!(child["metadata"]["ownerReferences"], json!([owner]));
    assert_eq!(parent["metadata"]["finalizers"], Value::Null);
}

#[tokio::test]
async fn a_header_tells_the_hook_why_it_is_called() {
    let cluster = Cluster::shared().await;
    let hook = Hook::answering(json!({"children": [config_map("a", json!({}))]})).await;
    let server = serve_shop(&cluster, controller(&hook, json!({}))).await;
    let called_for = async |cause: &str| {
        hook.called(cause, |call| call.headers["Doorbell-Causes"].split(',').any(|given| given == cause))
            .await
    };
    called_for("ownWrite").await;
    cluster.edit::<ConfigMap>("a", json!({"data": {"theirs": "x"}})).await;
    called_for("owned").await;
    hook.answer(json!({"resyncAfterSeconds": 0.25}));
    server.run_succeeds(&cluster, "shop").await;
    called_for("trigger").await;
    called_for("requeue").await;
}

#[tokio::test]
async fn children_that_an_answer_leaves_out_are_pruned_and_of_two_namesakes_the_last_wins() {
    let cluster = Cluster::shared().await;
    let [early, other, late] =
        [("a", "1"), ("b", "2"), ("a", "3")].map(|(name, n)| config_map(name, json!({"n": n})));
    let hook = Hook::answering(json!({})).await;
    cluster.apply::<ConfigMap>("theirs", json!({})).await;
    let server = serve_shop(&cluster, controller(&hook, json!({}))).await;
    for nothing in [json!({}), json!({"children": null}), json!({"children": []})] {
        hook.answer(json!({"children": [early, other, late]}));
        server.run_succeeds(&cluster, "shop").await;
        assert_eq!(cluster.names::<ConfigMap>().await, ["a", "b", "theirs"]);
        assert_eq!(cluster.json::<ConfigMap>("a").await["data"]["n"], "3");
        hook.answer(nothing);
        server.run_succeeds(&cluster, "shop").await;
        assert_eq!(cluster.names::<ConfigMap>().await, ["theirs"]);
    }
}

#[tokio::test]
async fn a_child_that_differs_is_changed_recreated_or_left_as_its_entry_says() {
    let cluster = Cluster::shared().await;
    let children = |version: &str| {
        let labelled = json!({"metadata": {"labels": {"version": version}}});
        json!({"children": [
            manifest::<ConfigMap>("a", labelled.clone()),
            manifest::<Secret>("a", labelled.clone()),
            manifest::<Service>("a", json!({"metadata": labelled["metadata"], "spec": {"clusterIP": "None"}})),
        ]})
    };
    let hook = Hook::answering(children("1")).await;
    let mut controller = controller(&hook, json!({}));
    controller["owns"] = json!([
        resource::<ConfigMap>(),
        resource_with::<Secret>(json!({"update": "Recreate"})),
        resource_with::<Service>(json!({"update": "OnDelete"})),
    ]);
    let server = serve_shop(&cluster, controller).await;
    let run = async || {
        server.run_succeeds(&cluster, "shop").await;
        [
            cluster.json::<ConfigMap>("a").await,
            cluster.json::<Secret>("a").await,
            cluster.json::<Service>("a").await,
        ]
        .map(|mut child| child["metadata"].take())
    };
    let before = run().await;
    hook.answer(children("2"));
    let after = run().await;
    let outcome =
        |at: usize| (after[at]["labels"]["version"].as_str().unwrap(), after[at]["uid"] == before[at]["uid"]);
    assert_eq!([0, 1, 2].map(outcome), [("2", true), ("2", false), ("1", true)]);

    cluster.delete::<Service>("a").await;
    let version = async || cluster.json::<Service>("a").await["metadata"]["labels"]["version"].take();
    eventually_eq("the Service's version", "2", version).await;
}

#[tokio::test]
async fn a_composites_status_is_replaced_whole_and_has_the_generation_that_the_hook_saw() {
    let cluster = Cluster::shared().await;
    let condition = |name: &str| json!({"type": name, "status": "True"});
    let first =
        json!({"a": {"x": 1}, "conditions": [condition("A"), condition("B")], "observedGeneration": 9});
    let hook = Hook::answering(json!({"status": first})).await;
    let server = serve_shop(&cluster, controller(&hook, json!({}))).await;
    server.run_succeeds(&cluster, "shop").await;
    assert_eq!(status(&cluster).await["observedGeneration"], 1);

    hook.answer(json!({"status": {"a": {"y": 2}, "conditions": [condition("B")]}}));
    cluster.edit_status::<App>("shop", json!({"theirs": true})).await;
    server.run_succeeds(&cluster, "shop").await;
    assert_eq!(
        status(&cluster).await,
        json!({"a": {"y": 2}, "conditions": [condition("B")], "observedGeneration": 1})
    );

    hook.answer(json!({}));
    cluster.apply_app("shop", json!({"edited": true})).await;
    server.run_succeeds(&cluster, "shop").await;
    assert_eq!(status(&cluster).await, json!({"observedGeneration": 2}));

    hook.respond(respond(500, "", "down"));
    cluster.apply_app("shop", json!({"edited": "again"})).await;
    server.run_fails(&cluster, "shop").await;
    assert_eq!(status(&cluster).await, json!({"observedGeneration": 2}));
}

#[tokio::test]
async fn report_status_adds_a_ready_condition_that_an_echo_cannot_freeze() {
    let cluster = Cluster::shared().await;
    let hook = Hook::start(|_| respond(500, "", "down")).await;
    let mut controller = controller(&hook, json!({}));
    controller["reportStatus"] = json!(true);
    let server = serve_shop(&cluster, controller).await;
    server.run_fails(&cluster, "shop").await;
    assert_eq!(status(&cluster).await["conditions"][0]["reason"], "HookFailed");

    hook.answer_with(|call| ok(json!({"status": call.body["parent"]["status"]})));
    server.run_succeeds(&cluster, "shop").await;
    let conditions = status(&cluster).await["conditions"].take();
    assert_eq!((conditions.as_array().unwrap().len(), &conditions[0]["status"]), (1, &json!("True")));
}

#[tokio::test]
async fn two_hooks_on_one_parent_keep_each_others_children_and_status() {
    let cluster = Cluster::shared().await;
    let hook = Hook::start(|call| {
        let name = call.body["controller"]["metadata"]["name"].as_str().unwrap();
        ok(json!({"status": {name: true}, "children": [config_map(name, json!({}))]}))
    })
    .await;
    let mut second = controller(&hook, json!({}));
    second["name"] = json!("second");
    cluster.apply_app("shop", json!({})).await;
    let server = Server::start(&cluster, &controllers([controller(&hook, json!({})), second])).await;
    let both = json!({"apps": true, "second": true, "observedGeneration": 1});
    eventually_eq("the status", both.clone(), async || status(&cluster).await).await;
    server.run_succeeds(&cluster, "shop").await;
    assert_eq!(status(&cluster).await, both);
    assert_eq!(cluster.names::<ConfigMap>().await, ["apps", "second"]);
}

fn service_controller(hook: &Hook, settings: Value) -> String {
    let mut controller = controller(hook, settings);
    controller["primary"] = resource::<Service>();
    controllers([controller])
}

async fn create_service(cluster: &Cluster) {
    let metadata = json!({"labels": {"kept": "1", "dropped": "1"}});
    cluster.apply::<Service>("web", json!({"metadata": metadata, "spec": {"clusterIP": "None"}})).await;
    cluster.edit_status::<Service>("web", conditions("Theirs")).await;
}

fn conditions(name: &str) -> Value {
    let time = "2030-01-01T00:00:00Z";
    json!({"conditions": [{"type": name, "status": "True", "reason": "R", "message": "", "lastTransitionTime": time}]})
}

#[tokio::test]
async fn a_composite_hook_leaves_a_built_in_parents_status_alone() {
    let cluster = Cluster::shared().await;
    create_service(&cluster).await;
    let before = cluster.json::<Service>("web").await;
    let hook = Hook::answering(json!({"children": [config_map("a", json!({}))]})).await;
    Server::start(&cluster, &service_controller(&hook, json!({}))).await.run_succeeds(&cluster, "web").await;
    assert_eq!(cluster.json::<Service>("web").await, before);
}

#[tokio::test]
async fn a_decorator_merges_labels_and_annotations_and_replaces_a_status_only_if_it_gives_one() {
    let cluster = Cluster::shared().await;
    create_service(&cluster).await;
    let hook = Hook::answering(json!({
        "labels": {"added": "1", "dropped": null},
        "annotations": {"note": "n", "absent": null},
        "attachments": [config_map("a", json!({}))],
    }))
    .await;
    let config = service_controller(&hook, json!({"protocol": "decorator", "version": "v2"}));
    let server = Server::start(&cluster, &config).await;
    let key = format!("{}/a", cluster.namespace);
    let call = hook
        .called("with its attachment", |call| call.body["attachments"]["ConfigMap.v1"][&key].is_object())
        .await;
    assert_eq!(keys(&call.body), ["attachments", "controller", "finalizing", "object", "related"]);
    assert_eq!(call.body["controller"]["kind"], "DecoratorController");
    assert_eq!(
        call.body["controller"]["spec"]["resources"],
        json!([{"apiVersion": "v1", "resource": "services"}])
    );
    let object = &call.body["object"];
    assert_eq!(object["metadata"]["labels"], json!({"added": "1", "kept": "1"}));
    assert_eq!(object["metadata"]["annotations"], json!({"note": "n"}));
    assert_eq!(object["status"]["conditions"][0]["type"], "Theirs");

    hook.answer(json!({"labels": {"more": "1"}, "status": conditions("Ours")}));
    server.run_succeeds(&cluster, "web").await;
    let service = cluster.json::<Service>("web").await;
    assert_eq!(keys(&service["metadata"]["labels"]), ["added", "kept", "more"]);
    assert_eq!(service["status"]["conditions"], conditions("Ours")["conditions"]);
    assert!(cluster.names::<ConfigMap>().await.is_empty());
}

#[tokio::test]
async fn a_decorator_does_not_overwrite_a_status_that_changed_during_its_call() {
    let cluster = Cluster::shared().await;
    let hook = Hook::start(|call| {
        let mut status = call.body["object"]["status"].clone();
        status["ours"] = json!(true);
        ok(json!({"status": status}))
    })
    .await;
    hook.hold(true);
    let _server =
        serve_shop(&cluster, controller(&hook, json!({"protocol": "decorator", "timeout": "50s"}))).await;
    hook.called("at all", |_| true).await;
    cluster.edit_status::<App>("shop", json!({"theirs": true})).await;
    hook.hold(false);
    eventually_eq("the status", json!({"ours": true, "theirs": true}), async || status(&cluster).await).await;
}

#[tokio::test]
async fn an_unknown_field_is_logged_under_v1_and_refused_under_v2_unless_strict_says_otherwise() {
    let cluster = Cluster::shared().await;
    let hook = Hook::answering(json!({"childern": []})).await;
    for (settings, refused) in [
        (json!({}), false),
        (json!({"version": "v2"}), true),
        (json!({"strict": true}), true),
        (json!({"version": "v2", "strict": false}), false),
    ] {
        let server = serve_shop(&cluster, controller(&hook, settings)).await;
        if refused {
            assert_has(server.run_fails(&cluster, "shop").await, r#"unknown field "childern""#);
        } else {
            server.run_succeeds(&cluster, "shop").await;
            assert_has(server.logs(), "childern");
        }
    }
}
