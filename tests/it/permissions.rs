//! `doorbell rbac`, and the check of permissions at start-up.

use std::process::Command;

use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::support::{Account, App, Cluster, Fleet, LONG_LEASE, Server, assert_has, eventually, rule};

fn rbac(cluster: &Cluster, config: &str, arguments: &[&str]) -> Vec<DynamicObject> {
    let file = cluster.write("rbac-config.yaml", config.replace("$NAMESPACE", &cluster.namespace));
    let mut command = Command::new(env!("CARGO_BIN_EXE_doorbell"));
    let output = command.args(["rbac", "--config"]).arg(file).args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_saphyr::from_multiple(str::from_utf8(&output.stdout).unwrap()).unwrap()
}

fn kind(object: &DynamicObject) -> &str {
    &object.types.as_ref().unwrap().kind
}

#[tokio::test]
async fn the_printed_roles_are_namespaced_and_enough_to_lead_apply_prune_and_report() {
    let fleet = Fleet::new(&["a"]).await;
    let (cluster, account) = (&fleet.cluster, Account::create(&fleet.cluster, "bell").await);
    let config = fleet.config("only", LONG_LEASE).replace(
        "        - apiVersion: v1\n",
        "        - $if: sources.flags.colour != 'none'\n          apiVersion: v1\n",
    );
    let objects = rbac(cluster, &config, &["--service-account", "bell"]);
    assert_eq!(objects.iter().map(kind).collect::<Vec<_>>(), ["Role", "RoleBinding"]);
    assert!(!json!(objects).to_string().contains('*'));
    for object in &objects {
        let resource =
            ApiResource::from_gvk(&GroupVersionKind::gvk("rbac.authorization.k8s.io", "v1", kind(object)));
        let api = Api::namespaced_with(cluster.client.clone(), &object.namespace().unwrap(), &resource);
        api.create(&Default::default(), object).await.unwrap();
    }
    let apps = Api::<App>::namespaced(account.client().await, &cluster.namespace);
    eventually("the role applies", async || apps.get("a").await.is_ok()).await;

    let server = Server::builder(cluster, &config).kubeconfig(&account.kubeconfig).start().await;
    server.wait_for_log("every permission that is needed is granted").await;
    let trigger = async || server.post(&format!("{}?wait=100s", fleet.trigger_path("a"))).await;
    for (colour, child) in [("blue", Some("blue")), ("none", None)] {
        fleet.paint(colour);
        trigger().await.expect(200);
        assert_eq!(fleet.colour_of("a").await.as_deref(), child);
    }
    fleet.source.set("*", 500, "text/plain", "");
    trigger().await.expect(424);
    assert_eq!(apps.get("a").await.unwrap().status["conditions"][0]["status"], "False");
    server.terminate().await;
    assert!(!server.logs().to_lowercase().contains("forbidden"), "{}", server.logs());
}

#[tokio::test]
async fn annotate_may_patch_and_a_cache_may_only_read() {
    let config = r#"
caches: [{apiVersion: example.com/v1, kind: Mouse, plural: mice, namespaces: ["no"]}]
controllers: [{name: restart, primary: {apiVersion: apps/v1, kind: Deployment}, annotate: {preset: rollout-restart}}]
"#;
    let objects = rbac(&Cluster::shared().await, config, &["-n", "tools"]);
    let rules: Vec<_> =
        objects.iter().step_by(2).map(|role| json!([role.namespace(), role.data["rules"]])).collect();
    let expected = [
        json!([null, [rule("apps", &["deployments"], &["get", "list", "patch", "watch"])]]),
        json!(["no", [rule("example.com", &["mice"], &["get", "list", "watch"])]]),
    ];
    assert_eq!(rules, expected);
    assert_eq!(
        objects[1].data["subjects"],
        json!([{"kind": "ServiceAccount", "name": "doorbell", "namespace": "tools"}])
    );
}

#[tokio::test]
async fn one_warning_lists_every_missing_permission_and_the_server_recovers_when_they_arrive() {
    let fleet = Fleet::new(&["a"]).await;
    let (namespace, account) = (&fleet.cluster.namespace, Account::create(&fleet.cluster, "bell").await);
    account.set_rights(Some(namespace), &[rule("example.com", &["apps"], &["get", "list"])]).await;
    let server =
        fleet.builder("only", "leaseDuration: 15s").kubeconfig(&account.kubeconfig).listening().await;
    server.wait_for_log("missing permissions").await;

    let logs = server.logs();
    let [warning] = logs.lines().filter(|line| line.contains("missing permissions")).collect::<Vec<_>>()[..]
    else {
        panic!("{logs}");
    };
    for missing in [
        "create, delete, get, list, patch, watch configmaps",
        "; create, patch events",
        "; create leases (coordination.k8s.io)",
        "; get, list, update, watch leases (coordination.k8s.io) named bell",
        "; watch apps (example.com)",
        "; patch apps/status (example.com)",
    ] {
        assert_has(warning, &format!("{missing} in the namespace {namespace}"));
    }

    account.set_rights(Some(namespace), &[rule("*", &["*"], &["*"])]).await;
    fleet.turns("a", "red").await;
}
