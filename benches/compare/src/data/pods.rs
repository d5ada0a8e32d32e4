//! Pods of five shapes. Replicas of a workload share a template and differ in name, node, addresses,
//! container IDs and times, as real ones do.

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{NAMESPACES, hex, pick, setting, word};

const NODES: u16 = 400;

/// A Pod as its controller creates it, and the status that a kubelet then gives it.
pub struct Sample {
    pub pod: Value,
    pub status: Value,
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// A Deployment of one container.
    Service,
    /// The same behind a service mesh, which adds an init container and a sidecar.
    Meshed,
    /// A StatefulSet with a volume claim and anti-affinity.
    Database,
    /// A Job that has finished.
    Batch,
    /// A DaemonSet with host paths.
    Agent,
}

pub fn generate(count: usize) -> Vec<Sample> {
    use Shape::*;
    let mut samples = Vec::with_capacity(count);
    for (seed, namespace) in (1..).zip(NAMESPACES) {
        let rng = &mut Rng::with_seed(seed);
        let full = count * seed as usize / NAMESPACES.len();
        while samples.len() < full {
            let shape =
                pick(rng, &[Service, Service, Service, Meshed, Meshed, Database, Batch, Batch, Agent]);
            let workload = Workload::new(rng, shape, namespace);
            let replicas = match shape {
                Service | Meshed => rng.usize(1..=30),
                Database | Batch => rng.usize(1..=7),
                Agent => rng.usize(10..=40),
            };
            let replicas = replicas.min(full - samples.len());
            samples.extend((0..replicas).map(|ordinal| workload.replica(rng, ordinal)));
        }
    }
    samples
}

struct Workload {
    shape: Shape,
    owner: String,
    template: Value,
}

impl Workload {
    fn new(rng: &mut Rng, shape: Shape, namespace: &str) -> Self {
        let app = format!("{}-{}", word(rng), word(rng));
        let hash = hex(rng, 10);
        let owner = format!("{app}-{hash}");
        let (group, kind, hash_label) = match shape {
            Shape::Service | Shape::Meshed => ("apps", "ReplicaSet", "pod-template-hash"),
            Shape::Database => ("apps", "StatefulSet", "controller-revision-hash"),
            Shape::Batch => ("batch", "Job", "batch.kubernetes.io/job-name"),
            Shape::Agent => ("apps", "DaemonSet", "controller-revision-hash"),
        };
        let uid = [8, 4, 4, 4, 12].map(|digits| hex(rng, digits)).join("-");
        let mut template = json!({
            "metadata": {
                "generateName": format!("{owner}-"),
                "namespace": namespace,
                "labels": {"app.kubernetes.io/name": app, "team": namespace, hash_label: hash},
                "annotations": {"example.com/commit": hex(rng, 40)},
                "ownerReferences": [{
                    "apiVersion": format!("{group}/v1"), "kind": kind, "name": owner, "uid": uid,
                    "controller": true, "blockOwnerDeletion": true,
                }],
            },
            "spec": {"serviceAccountName": app, "containers": [container(rng, namespace, &app)]},
        });
        specialise(rng, shape, &app, &mut template);
        Self { shape, owner, template }
    }

    fn replica(&self, rng: &mut Rng, ordinal: usize) -> Sample {
        let mut pod = self.template.clone();
        let node = rng.u16(..NODES);
        let name = if self.shape == Shape::Database {
            let name = format!("{}-{ordinal}", self.owner);
            pod["metadata"]["labels"]["statefulset.kubernetes.io/pod-name"] = json!(name);
            pod["spec"]["hostname"] = json!(name);
            let claim = json!({"claimName": format!("data-{name}")});
            pod["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": claim}]);
            name
        } else {
            let suffix: String = (0..5).map(|_| rng.digit(36)).collect();
            format!("{}-{suffix}", self.owner)
        };
        pod["metadata"]["name"] = json!(name);
        pod["spec"]["nodeName"] = json!(format!("pool-{}-node-{node:03}.example.com", node % 4));
        let status = self.status(rng, node);
        Sample { pod, status }
    }

    fn status(&self, rng: &mut Rng, node: u16) -> Value {
        let started =
            Timestamp::constant(1_760_000_000, 0) + SignedDuration::from_secs(rng.i64(0..5_000_000));
        let soon = |rng: &mut Rng| (started + SignedDuration::from_secs(rng.i64(1..40))).to_string();
        let finished = self.shape == Shape::Batch;
        let host = format!("172.20.{}.{}", node / 200, node % 200 + 4);
        let address = format!("10.{}.{}.{}", 64 + node / 200, node % 200, rng.u8(2..250));
        let conditions =
            ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"].map(
                |kind| {
                    let holds = if finished && kind.contains("Ready") { "False" } else { "True" };
                    json!({"type": kind, "status": holds, "lastTransitionTime": soon(rng)})
                },
            );
        let mut statuses = |list: &str, finished: bool| -> Vec<Value> {
            let containers = self.template["spec"][list].as_array().into_iter().flatten();
            containers.map(|container| container_status(rng, container, finished, soon)).collect()
        };
        json!({
            "phase": if finished { "Succeeded" } else { "Running" },
            "startTime": started.to_string(),
            "hostIP": host, "hostIPs": [{"ip": host}], "podIP": address, "podIPs": [{"ip": address}],
            "conditions": conditions,
            "initContainerStatuses": statuses("initContainers", true),
            "containerStatuses": statuses("containers", finished),
        })
    }
}

fn container(rng: &mut Rng, team: &str, name: &str) -> Value {
    let variables: Vec<_> = (0..rng.u8(1..7))
        .map(|n| json!({"name": format!("{}_{}_{n}", word(rng), word(rng)).to_uppercase(), "value": setting(rng)}))
        .collect();
    let memory = format!("{}Mi", 32 * rng.u32(1..32));
    json!({
        "name": name,
        "image": format!("images.example.com/{team}/{name}:{}.{}.{}", rng.u8(..6), rng.u8(..30), rng.u8(..10)),
        "env": variables,
        "resources": {
            "requests": {"cpu": format!("{}m", 25 * rng.u32(1..30)), "memory": memory},
            "limits": {"memory": memory},
        },
    })
}

fn specialise(rng: &mut Rng, shape: Shape, app: &str, template: &mut Value) {
    let spec = &mut template["spec"];
    let port = pick(rng, &[80, 5432, 8080, 8443, 9100]);
    if shape != Shape::Batch {
        spec["containers"][0]["ports"] = json!([{"name": "main", "containerPort": port}]);
    }
    match shape {
        Shape::Service => {
            spec["containers"][0]["readinessProbe"] = json!({"httpGet": {"path": "/readyz", "port": port}});
            spec["containers"][0]["volumeMounts"] = json!([{"name": "settings", "mountPath": "/settings"}]);
            spec["volumes"] = json!([{"name": "settings", "configMap": {"name": app}}]);
        }
        Shape::Meshed => {
            // The mesh injects the same two containers everywhere.
            let mesh = &mut Rng::with_seed(0);
            spec["initContainers"] = json!([container(mesh, "mesh", "route-setup")]);
            spec["containers"] = json!([spec["containers"][0], container(mesh, "mesh", "proxy")]);
            template["metadata"]["annotations"]["mesh.example.com/injected"] =
                json!(format!(r#"{{"ports":[{port}]}}"#));
        }
        Shape::Database => {
            spec["subdomain"] = json!(app);
            spec["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/var/lib/data"}]);
            spec["securityContext"] = json!({"runAsNonRoot": true, "runAsUser": 999, "fsGroup": 999});
            spec["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{
                "topologyKey": "topology.kubernetes.io/zone",
                "labelSelector": {"matchLabels": {"app.kubernetes.io/name": app}},
            }]}});
        }
        Shape::Batch => {
            spec["restartPolicy"] = json!("Never");
            spec["containers"][0]["args"] =
                json!([word(rng), "--since", format!("{}h", rng.u8(1..)), setting(rng)]);
        }
        Shape::Agent => {
            spec["tolerations"] = json!([{"operator": "Exists"}]);
            spec["containers"][0]["volumeMounts"] =
                json!([{"name": "logs", "mountPath": "/logs", "readOnly": true}]);
            spec["volumes"] = json!([{"name": "logs", "hostPath": {"path": "/var/log"}}]);
        }
    }
}

fn container_status(
    rng: &mut Rng,
    container: &Value,
    finished: bool,
    soon: impl Fn(&mut Rng) -> String,
) -> Value {
    let image = container["image"].as_str().unwrap_or_default();
    let digest = hex::encode(ring::digest::digest(&ring::digest::SHA256, image.as_bytes()));
    let id = format!("containerd://{}", hex(rng, 64));
    let state = if finished {
        let (from, to) = (soon(rng), soon(rng));
        json!({"terminated": {"exitCode": 0, "reason": "Completed", "startedAt": from, "finishedAt": to, "containerID": id}})
    } else {
        json!({"running": {"startedAt": soon(rng)}})
    };
    json!({
        "name": container["name"], "image": image, "imageID": format!("{image}@sha256:{digest}"), "containerID": id,
        "ready": !finished, "started": !finished, "restartCount": 0, "state": state,
    })
}
