//! `doorbell::testing`, and the helpers that other tests trust to cause faults.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use doorbell::testing::{ControlPlane, Part};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::ListParams;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;
use tokio::time::timeout;

use crate::support::{Account, App, Cluster, Proxy, eventually, eventually_some, private_plane_permit, rule};

/// How long to listen for an answer that must not come.
const SILENCE: Duration = Duration::from_millis(300);

#[test]
fn the_shared_control_plane_outlives_the_runtime_that_started_it() {
    let namespace = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { Cluster::shared().await.apply_app("shop", json!({})).await.namespace() })
    };
    assert_ne!(namespace(), namespace());
}

#[tokio::test]
async fn a_control_plane_survives_each_fault_and_leaves_nothing_when_dropped() {
    let cluster = Cluster::private_with(ControlPlane::builder().api_server_flag("--watch-cache=false")).await;
    let (plane, apps) = (cluster.plane(), cluster.api::<App>());
    let names = async || {
        let list = apps.list(&ListParams::default()).await.ok()?;
        Some(list.iter().map(App::name_any).collect::<Vec<_>>().join(" "))
    };
    cluster.apply_app("a", json!({})).await;
    cluster.apply_app("b", json!({})).await;
    let snapshot = plane.snapshot_etcd().await.unwrap();

    let first_page = apps.list(&ListParams::default().limit(1)).await.unwrap();
    for round in 0..20 {
        cluster.apply_app("c", json!({"round": round})).await;
    }
    plane.compact_etcd().await.unwrap();
    let rest = ListParams::default().continue_token(&first_page.metadata.continue_.unwrap());
    assert!(matches!(apps.list(&rest).await, Err(kube::Error::Api(status)) if status.code == 410));

    for part in [Part::Etcd, Part::ApiServer] {
        plane.freeze(part).unwrap();
        assert!(timeout(SILENCE, names()).await.is_err(), "{part} answered while frozen");
        plane.thaw(part).unwrap();
        plane.kill(part);
        assert!(plane.freeze(part).is_err());
        plane.start_part(part).await.unwrap();
        eventually("nothing was lost", async || names().await.as_deref() == Some("a b c")).await;
    }

    let before = plane.etcd_revision().await.unwrap();
    plane.restore_etcd(&snapshot).await.unwrap();
    assert!(plane.etcd_revision().await.unwrap() < before);
    eventually("the later object is gone", async || names().await.as_deref() == Some("a b")).await;

    let dir = plane.kubeconfig().parent().unwrap().to_owned();
    drop(cluster);
    assert!(!dir.exists());
    assert_eq!(names().await, None);
}

/// Runs itself in a second process, which starts a control plane and is then killed.
#[tokio::test]
async fn nothing_outlives_a_process_that_is_killed_or_interrupted() {
    if let Some(report) = std::env::var_os("REPORT_CONTROL_PLANE_TO") {
        let plane = ControlPlane::start().await.unwrap();
        plane.freeze(Part::Etcd).unwrap();
        let address = plane.config().cluster_url.authority().unwrap().to_string();
        std::fs::write(report, json!([plane.kubeconfig().parent(), address]).to_string()).unwrap();
        std::io::stdin().read_line(&mut String::new()).unwrap();
        return;
    }
    let _permit = private_plane_permit().await;
    for signal in [Signal::KILL, Signal::INT] {
        let report = tempfile::NamedTempFile::new().unwrap();
        let mut victim = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "control_plane::nothing_outlives_a_process_that_is_killed_or_interrupted"])
            .env("REPORT_CONTROL_PLANE_TO", report.path())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let (dir, address): (PathBuf, String) = eventually_some("its control plane is up", async || {
            serde_json::from_slice(&std::fs::read(report.path()).unwrap()).ok()
        })
        .await;
        assert!(dir.exists() && std::net::TcpStream::connect(&address).is_ok());

        // To the whole group, as a terminal does.
        kill_process_group(Pid::from_child(&victim), signal).unwrap();
        victim.wait().unwrap();

        eventually("its folder is gone", async || !dir.exists()).await;
        eventually("its API server is gone", async || std::net::TcpStream::connect(&address).is_err()).await;
    }
}

#[tokio::test]
async fn a_flag_that_the_api_server_refuses_is_named_in_the_error() {
    let _permit = private_plane_permit().await;
    let error = ControlPlane::builder().api_server_flag("--no-such-flag").start().await.unwrap_err();
    assert!(error.to_string().contains("unknown flag: --no-such-flag"), "{error}");
}

#[tokio::test]
async fn an_account_has_the_rights_that_it_was_last_given() {
    let cluster = Cluster::shared().await;
    let account = Account::create(&cluster, "reader").await;
    let maps = kube::Api::<ConfigMap>::namespaced(account.client().await, &cluster.namespace);
    for namespace in [Some(cluster.namespace.as_str()), None] {
        account.set_rights(namespace, &[rule("", &["configmaps"], &["list"])]).await;
        maps.list(&ListParams::default()).await.unwrap();
        account.set_rights(namespace, &[]).await;
        let refusal = maps.list(&ListParams::default()).await;
        assert!(matches!(refusal, Err(kube::Error::Api(status)) if status.code == 403));
    }
}

#[tokio::test]
async fn the_proxy_stalls_cuts_and_restores_its_link() {
    let cluster = Cluster::shared().await;
    let proxy = Proxy::to_api_server(&cluster).await;
    let client = proxy.client(&cluster);
    client.apiserver_version().await.unwrap();
    proxy.stall();
    assert!(timeout(SILENCE, client.apiserver_version()).await.is_err());
    proxy.cut().await;
    client.apiserver_version().await.unwrap_err();
    proxy.restore();
    client.apiserver_version().await.unwrap();
}
