//! Replicas that stop, die, pause and lose the API server.

use std::collections::BTreeMap;

use futures::future::{join, join_all};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::support::{
    Cluster, Fleet, LONG_LEASE, Proxy, Reply, SHORT_LEASE, Server, Source, eventually, eventually_eq,
    http_client,
};

/// Where callers send their requests, as a Service's endpoints would say.
#[derive(Default)]
struct Traffic {
    replicas: Mutex<[String; 3]>,
    /// The replicas that have been told to stop.
    stopping: Mutex<Vec<String>>,
    answered: Mutex<[usize; 3]>,
    done: CancellationToken,
}

impl Traffic {
    /// Every answer must be a success, and only a replica that is stopping may give none.
    async fn send_steadily(&self, slot: usize, path: &str, expected: u16) {
        let http = http_client();
        while !self.done.is_cancelled() {
            let url = self.replicas.lock()[slot].clone();
            match http.post(format!("{url}{path}")).bearer_auth("ring").send().await {
                Ok(answer) => {
                    let status = answer.status();
                    assert_eq!(status, expected, "{path}: {}", answer.text().await.unwrap());
                    self.answered.lock()[slot] += 1;
                }
                Err(error) => assert!(self.stopping.lock().contains(&url), "{error:?}"),
            }
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    }

    async fn flows_everywhere(&self) {
        let before = *self.answered.lock();
        let flows = || self.answered.lock().iter().zip(before).all(|(now, before)| *now >= before + 10);
        eventually("every replica has answered more triggers", async || flows()).await;
    }
}

#[tokio::test]
async fn a_rolling_restart_under_steady_triggers_fails_no_request() {
    let mut fleet = Fleet::new(&["a", "b"]).await;
    let secret = fleet.cluster.write("secret", "ring");
    fleet.more =
        format!("receivers: [{{name: any, sender: bearer, secretFile: {secret:?}, controller: apps}}]");
    let election = format!("{LONG_LEASE}, hold: 60s");
    let mut replicas = Vec::new();
    for name in ["old-0", "old-1", "old-2"] {
        replicas.push(fleet.start(name, &election).await);
    }
    let traffic = Traffic::default();
    *traffic.replicas.lock() = [0, 1, 2].map(|slot| replicas[slot].url.clone());

    let (accepting, waiting) = (fleet.trigger_path("a"), format!("{}?wait=100s", fleet.trigger_path("b")));
    let kinds = [(accepting.as_str(), 202), (waiting.as_str(), 200), ("/webhooks/any", 202)];
    let callers =
        (0..3).flat_map(|slot| kinds.map(|(path, status)| traffic.send_steadily(slot, path, status)));
    let restart = async {
        // Each in turn, and then whichever leads: at least two hand-overs, whoever won the first.
        for round in 0..4 {
            traffic.flows_everywhere().await;
            let leads = join_all(replicas.iter().map(Server::leads)).await;
            let slot = if round < 3 { round } else { leads.iter().position(|leads| *leads).unwrap() };
            traffic.stopping.lock().push(replicas[slot].url.clone());
            replicas[slot].terminate().await;
            replicas[slot] = fleet.start(&format!("new-{round}"), &election).await;
            traffic.replicas.lock()[slot] = replicas[slot].url.clone();
        }
        traffic.flows_everywhere().await;
        traffic.done.cancel();
    };
    join(join_all(callers), restart).await;
    let lease = fleet.cluster.api::<Lease>().get("bell").await.unwrap();
    assert!(lease.spec.unwrap().lease_transitions >= Some(2));
}

#[tokio::test]
async fn a_stopping_leader_answers_its_waiters_and_hands_later_triggers_to_its_successor() {
    let fleet = Fleet::new(&["a", "b"]).await;
    let leader = fleet.start("leader", &format!("{LONG_LEASE}, hold: 60s")).await;
    let standby = fleet.start("standby", &format!("{LONG_LEASE}, hold: 60s")).await;
    leader.comes_to_rest().await;
    let before = fleet.source.count();
    fleet.source.hold();
    let wait_for = |app| format!("{}?wait=100s", fleet.trigger_path(app));
    let (early, late) = (wait_for("a"), wait_for("b"));

    let stop = async {
        fleet.source.wait_for(before + 1).await;
        leader.signal(Signal::TERM);
        eventually("the leader drains", async || leader.get("/readyz").await.status == 503).await;
        let release = async {
            assert!(leader.leads().await && !standby.leads().await);
            fleet.source.release();
        };
        join(join(leader.post(&late), standby.post(&late)), release).await.0
    };
    let (early, (late_at_leader, late_at_standby)) = join(standby.post(&early), stop).await;

    let process_of = |reply: Reply| reply.expect(200)["id"].as_str().unwrap()[..16].to_owned();
    let [early, late_at_leader, late_at_standby] = [early, late_at_leader, late_at_standby].map(process_of);
    assert!(early != late_at_leader && late_at_leader == late_at_standby);
    assert!(leader.exited().await.success());
}

#[tokio::test]
async fn a_killed_leader_loses_no_accepted_trigger_of_a_template_or_a_hook() {
    let apps = ["a", "b", "c", "d", "e", "f"];
    let (mut fleet, hook) = (Fleet::new(&apps).await, Source::start().await);
    let answer = |colour: &str| hook.set_json("*", json!({"status": {"colour": colour}, "children": []}));
    answer("red");
    fleet.more = format!(
        "  - {{name: hooked, primary: {{apiVersion: example.com/v1, kind: App, namespaces: [$NAMESPACE]}}, \
         concurrency: 2, hook: {{url: {:?}, timeout: 60s}}}}",
        hook.url
    );
    let mut replicas = Vec::new();
    for name in ["first", "second", "third"] {
        replicas.push(fleet.start(name, &format!("{SHORT_LEASE}, hold: 60s")).await);
    }
    replicas[0].comes_to_rest().await;

    // Nothing in the cluster changes, so only the triggers tell of the new colour.
    fleet.source.hold();
    hook.hold();
    fleet.paint("blue");
    answer("blue");
    for (app, replica) in apps.iter().zip(replicas.iter().cycle()) {
        replica.post(&fleet.trigger_path(app)).await.expect(202);
        replica.post(&fleet.trigger_path(app).replace("/apps/", "/hooked/")).await.expect(202);
    }
    replicas[0].kill().await;
    fleet.source.release();
    hook.release();

    replicas[1].post(&format!("{}?wait=100s", fleet.trigger_path("a"))).await.expect(200);
    for app in apps {
        fleet.turns(app, "blue").await;
        let status = async || fleet.cluster.api::<crate::support::App>().get(app).await.unwrap().status;
        eventually_eq("the hook's colour", "blue", async || status().await["colour"].take()).await;
    }
}

/// A leader with two runs under way and four objects queued, and its standby.
async fn busy_pair(fleet: &Fleet, kubeconfig: &std::path::Path) -> (Server, Server) {
    fleet.source.hold();
    let leader = fleet.builder("leader", SHORT_LEASE).kubeconfig(kubeconfig).start().await;
    fleet.source.wait_for(2).await;
    (leader, fleet.start("standby", &format!("{LONG_LEASE}, hold: 60s")).await)
}

#[tokio::test]
async fn a_leader_paused_past_its_lease_neither_starts_nor_finishes_a_run() {
    let fleet = Fleet::new(&["a", "b", "c", "d", "e", "f"]).await;
    let (paused, standby) = busy_pair(&fleet, fleet.cluster.plane().kubeconfig()).await;
    paused.signal(Signal::STOP);
    let begun = fleet.runs_of("leader");
    // The answer "red" now lies in the paused process's sockets.
    fleet.paint("blue");
    fleet.source.release();
    standby.post(&format!("{}?wait=100s", fleet.trigger_path("a"))).await.expect(200);
    standby.comes_to_rest().await;

    paused.signal(Signal::CONT);
    eventually_eq("the holder", standby.holder().await, async || paused.holder().await).await;
    paused.post(&format!("{}?wait=100s", fleet.trigger_path("f"))).await.expect(200);
    assert_eq!(fleet.runs_of("leader"), begun);
    assert_eq!(paused.metric("doorbell_runs_total", "succeeded").await, Some(0.0));
    assert_eq!(paused.metric("doorbell_leader", "").await, Some(0.0));
    assert_eq!(fleet.colour_of("a").await.as_deref(), Some("blue"));
}

#[tokio::test]
async fn a_leader_cut_off_from_the_api_server_starts_no_run_once_another_leads() {
    let fleet = Fleet::new(&["a", "b", "c", "d", "e", "f"]).await;
    let link = Proxy::to_api_server(&fleet.cluster).await;
    let (cut_off, standby) = busy_pair(&fleet, &fleet.cluster.kubeconfig_with(None, Some(&link.url()))).await;
    link.stall();
    eventually("the standby leads", async || standby.leads().await).await;
    let begun = fleet.runs_of("leader");
    assert!(!cut_off.leads().await);
    assert_eq!(cut_off.get("/v1/controllers/apps").await.expect(200)["running"], 0);

    fleet.source.release();
    standby.comes_to_rest().await;
    link.restore();
    cut_off.post(&format!("{}?wait=100s", fleet.trigger_path("a"))).await.expect(200);
    assert_eq!(fleet.runs_of("leader"), begun);
}

#[tokio::test]
async fn the_lease_proves_a_restore_that_the_caches_cannot_see() {
    let fleet = Fleet::on(Cluster::private().await, &["a"]).await;
    let (plane, state) = (fleet.cluster.plane(), fleet.cluster.path("state"));
    let start = async || {
        let server = fleet.builder("only", LONG_LEASE).state_dir(&state).start().await;
        server.comes_to_rest().await;
        server
    };
    let rewinds = async |server: &Server| -> BTreeMap<String, u64> {
        let caches = server.get("/v1/caches").await.expect(200);
        let count = |cache: &serde_json::Value| {
            (cache["name"].as_str().unwrap().to_owned(), cache["bookmark"]["rewinds"].as_u64().unwrap())
        };
        caches["items"].as_array().unwrap().iter().map(count).collect()
    };
    start().await.terminate().await;
    let snapshot = plane.snapshot_etcd().await.unwrap();
    let unharmed = start().await;
    assert_eq!(rewinds(&unharmed).await.values().sum::<u64>(), 0);
    unharmed.terminate().await;

    // No cached object differs after the restore, and the revision has passed its old value.
    let revision = plane.etcd_revision().await.unwrap();
    plane.restore_etcd(&snapshot).await.unwrap();
    eventually("the revision has passed its old value", async || {
        _ = plane.create_namespace().await;
        plane.etcd_revision().await.unwrap() > revision + 5
    })
    .await;

    let server = start().await;
    server.wait_for_log("the Lease has gone back in time").await;
    eventually("every cache counts a rewind", async || rewinds(&server).await.values().all(|n| *n > 0)).await;
    let lease = fleet.cluster.api::<Lease>().get("bell").await.unwrap();
    assert_eq!(lease.annotations()["doorbell/restores"], "1");
    server.post(&format!("{}?wait=100s", fleet.trigger_path("a"))).await.expect(200);
}
