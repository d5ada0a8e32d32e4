//! What it costs to fill a cache from the real API server.

use anyhow::Result;

use super::{Bench, EMPTY_NAMESPACE};
use crate::contestants::Contestant::*;
use crate::contestants::{Job, Kind};
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::Report;

const MEMORY: &str = "Memory for the Pods, above the empty process, MiB";
const CPU: &str = "CPU to fill the cache, s (baseline: a bare download)";

pub async fn fill(bench: &Bench, report: &mut Report) -> Result<()> {
    let (pods, widgets) = (Job::cache(Kind::Pods), Job::cache(Kind::Widgets));
    for _ in 0..bench.rounds {
        for &who in &bench.contestants {
            let empty =
                bench.start(who, &pods.clone().within(EMPTY_NAMESPACE)).await?.settled_memory().await?;

            let full = bench.start(who, &pods).await?;
            let cpu = full.cpu_seconds()?;
            full.wait_for(|progress| progress.objects == bench.pods).await?;
            report.record(MEMORY, who, full.settled_memory().await? - empty);
            report.record("The whole process with the Pods, MiB", who, full.total_memory()?);
            report.record(CPU, who, cpu);
            report.record("Time to fill the cache, s", who, full.fill_time.as_secs_f64());
            drop(full);

            let full = bench.start(who, &widgets).await?;
            full.wait_for(|progress| progress.objects == bench.widgets).await?;
            let memory = full.settled_memory().await? - empty;
            report.record("Memory for the Widgets, above the empty process, MiB", who, memory);
        }
        let download = bench.start(Baseline, &pods).await?;
        report.record(CPU, Baseline, download.cpu_seconds()?);
        report.record("Time to fill the cache, s", Baseline, download.fill_time.as_secs_f64());
    }
    for (peer, times) in [(KubeRs, 20.0), (KubeRsTuned, 10.0), (ControllerRuntimeTuned, 5.0)] {
        let target = format!("Memory: times less than {}", peer.title());
        report.judge(&target, report.ratio(MEMORY, peer, Doorbell), AtLeast(times));
    }
    report.judge("CPU to fill, over tuned kube-rs's", report.ratio(CPU, Doorbell, KubeRsTuned), AtMost(0.5));
    report.judge("CPU to fill, over a bare download's", report.ratio(CPU, Doorbell, Baseline), AtMost(2.0));
    Ok(())
}
