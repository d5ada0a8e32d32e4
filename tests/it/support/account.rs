//! Service accounts with chosen rights.

use std::path::PathBuf;

use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, RoleBinding};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::{Cluster, eventually};

/// `rule("example.com", &["apps"], &["list", "watch"])`; the core group is `""`.
pub fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> PolicyRule {
    serde_json::from_value(json!({"apiGroups": [group], "resources": resources, "verbs": verbs})).unwrap()
}

/// A service account in a test's namespace. It starts with no rights.
pub struct Account {
    pub name: String,
    pub namespace: String,
    /// A token that the API server accepts.
    pub token: String,
    pub kubeconfig: PathBuf,
    admin: Client,
}

impl Account {
    pub async fn create(cluster: &Cluster, name: &str) -> Self {
        cluster.apply::<ServiceAccount>(name, json!({})).await;
        let token = request_token(&cluster.client, &cluster.namespace, name, &[]).await;
        let kubeconfig = cluster.kubeconfig_with(Some(&token), None);
        let (namespace, admin) = (cluster.namespace.clone(), cluster.client.clone());
        Self { name: name.to_owned(), namespace, token, kubeconfig, admin }
    }

    pub fn username(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.name)
    }

    /// A token that is good for one audience alone.
    pub async fn token_for(&self, audience: &str) -> String {
        request_token(&self.admin, &self.namespace, &self.name, &[audience]).await
    }

    pub async fn client(&self) -> Client {
        let file = kube::config::Kubeconfig::read_from(&self.kubeconfig).unwrap();
        kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap().try_into().unwrap()
    }

    /// Replaces its rights in a namespace, or with `None` its cluster-wide ones, and waits until the
    /// API server goes by them. No rules revokes them.
    pub async fn set_rights(&self, namespace: Option<&str>, rules: &[PolicyRule]) {
        let name = format!("{}.{}.{}", self.namespace, self.name, namespace.unwrap_or("everywhere"));
        // A right that only this version of the role has shows when the authorizer has read it.
        let marker = format!("marker-{:x}", fastrand::u64(..));
        let rules = [rules, &[rule("test.example.com", &[&marker], &["get"])]].concat();
        let (rbac, params) = ("rbac.authorization.k8s.io", PatchParams::apply("test").force());
        let role = json!({
            "apiVersion": format!("{rbac}/v1"),
            "kind": "ClusterRole",
            "metadata": {"name": name},
            "rules": rules,
        });
        Api::<ClusterRole>::all(self.admin.clone()).patch(&name, &params, &Patch::Apply(role)).await.unwrap();

        let binding = Patch::Apply(json!({
            "apiVersion": format!("{rbac}/v1"),
            "kind": if namespace.is_some() { "RoleBinding" } else { "ClusterRoleBinding" },
            "metadata": {"name": name},
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": self.name, "namespace": self.namespace}],
        }));
        if let Some(namespace) = namespace {
            let bindings = Api::<RoleBinding>::namespaced(self.admin.clone(), namespace);
            bindings.patch(&name, &params, &binding).await.unwrap();
        } else {
            Api::<ClusterRoleBinding>::all(self.admin.clone()).patch(&name, &params, &binding).await.unwrap();
        }

        let right =
            json!({"namespace": namespace, "group": "test.example.com", "resource": marker, "verb": "get"});
        let review = json!({"metadata": {}, "spec": {"user": self.username(), "resourceAttributes": right}});
        let review: SubjectAccessReview = serde_json::from_value(review).unwrap();
        eventually("the new rights apply", async || {
            let answer = Api::all(self.admin.clone()).create(&Default::default(), &review).await.unwrap();
            answer.status.is_some_and(|status| status.allowed)
        })
        .await;
    }
}

async fn request_token(admin: &Client, namespace: &str, name: &str, audiences: &[&str]) -> String {
    let request = http::Request::post(format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"))
        .header("content-type", "application/json")
        .body(json!({"spec": {"audiences": audiences}}).to_string().into_bytes());
    let answer: Value = admin.request(request.unwrap()).await.unwrap();
    answer["status"]["token"].as_str().unwrap().to_owned()
}
