//! As many triggers as the client can send, for a few objects whose runs take time.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use http::Method;

use super::{Bench, trigger_path};
use crate::contestants::Contestant::Doorbell;
use crate::contestants::{Job, Kind, Work};
use crate::data::NAMESPACES;
use crate::data::widgets::Widget;
use crate::load::saturate;
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::Report;

const OBJECTS: usize = 8;
const RUN_MILLIS: u64 = 100;
const CONNECTIONS: usize = 16;
const SPELL: Duration = Duration::from_secs(1);
/// Enough to fill whatever a contestant keeps about past triggers.
const WARM_UP_TRIGGERS: f64 = 100_000.0;

const SHARE: &str = "Triggers a second, over `/healthz` answers a second";
const GROWTH: &str = "Memory added by a further second of triggers, MiB";
const CALLS: &str = "API calls for each run, during the flood";

pub async fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let mut keys = bench.cluster.keys::<Widget>().await?;
    keys.retain(|key| key.namespace == NAMESPACES[0]);
    let triggers: Vec<_> = keys.iter().take(OBJECTS).map(trigger_path).collect();
    let job =
        Job::controller(Kind::Widgets, Work { millis: RUN_MILLIS, ..Work::default() }).within(NAMESPACES[0]);
    let widget_calls = async || bench.cluster.requests(r#"resource="widgets""#).await;

    let processes = try_join_all(bench.contestants.iter().map(|&who| bench.start(who, &job))).await?;
    let mut entries = Vec::new();
    for (&who, process) in bench.contestants.iter().zip(&processes) {
        process.wait_for(|progress| progress.runs >= keys.len()).await?;
        let mut connections = try_join_all((0..CONNECTIONS).map(|_| process.connect())).await?;
        let mut sent = 0.0;
        while who == Doorbell && sent < WARM_UP_TRIGGERS {
            sent += saturate(&mut connections, &Method::POST, &triggers, SPELL).await?.requests;
        }
        entries.push((who, process, connections));
    }
    for _ in 0..bench.rounds {
        for (who, process, connections) in &mut entries {
            let health = saturate(connections, &Method::GET, &["/healthz".into()], SPELL / 2).await?;
            let (runs, calls) = (process.progress().await?.runs, widget_calls().await?);
            let memory = process.settled_memory().await?;
            let flood = saturate(connections, &Method::POST, &triggers, SPELL).await?;
            let runs = process.runs_once_quiet(Duration::from_millis(2 * RUN_MILLIS)).await? - runs;

            report.record("Triggers accepted a second", *who, flood.per_second);
            report.record(SHARE, *who, flood.per_second / health.per_second);
            report.record(GROWTH, *who, process.settled_memory().await? - memory);
            report.record("Runs for a second of triggers", *who, runs as f64);
            report.record(CALLS, *who, (widget_calls().await? - calls) / runs as f64);
        }
    }
    report.judge("Triggers a second, over `/healthz`", report.median(SHARE, Doorbell), AtLeast(0.5));
    report.judge(
        "Memory added by one more second of triggers, MiB",
        report.median(GROWTH, Doorbell),
        AtMost(0.5),
    );
    report.judge("API calls for each triggered run", report.median(CALLS, Doorbell), AtMost(2.0));
    Ok(())
}
