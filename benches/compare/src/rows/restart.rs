//! A controller that applies a ConfigMap for each Widget of one namespace is stopped and started again.

use std::time::Duration;

use anyhow::Result;

use super::Bench;
use crate::contestants::Contestant::Doorbell;
use crate::contestants::{Job, Kind, Work};
use crate::data::NAMESPACES;
use crate::report::Bound::AtMost;
use crate::report::Report;

/// Runs that have not begun by this long after the last are taken never to come.
const QUIET: Duration = Duration::from_secs(1);

const RUNS: &str = "Runs after a clean restart, for a tenth of the Widgets";
const WRITES: &str = "API writes after that restart";

pub async fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let applies = async || {
        bench.cluster.requests(r#"resource="configmaps",scope="resource",subresource="",verb="APPLY""#).await
    };
    // These are counts, the same in every round.
    for &who in &bench.contestants {
        let state = tempfile::tempdir()?;
        let job =
            Job::controller(Kind::Widgets, Work { apply: true, ..Work::default() }).within(NAMESPACES[0]);
        let job = Job { state_dir: Some(state.path().to_owned()), ..job };

        let first = bench.start(who, &job).await?;
        first.wait_for(|progress| progress.runs >= bench.widgets / NAMESPACES.len()).await?;
        first.stop_cleanly().await?;

        let before = applies().await?;
        anyhow::ensure!(before > 0.0, "the API server's metrics do not show the first start's writes");
        let second = bench.start(who, &job).await?;
        second.wait_for(|progress| progress.objects >= bench.widgets / NAMESPACES.len()).await?;
        report.record(RUNS, who, second.runs_once_quiet(QUIET).await? as f64);
        report.record(WRITES, who, applies().await? - before);
    }
    report.judge("Runs after a clean restart", report.median(RUNS, Doorbell), AtMost(0.0));
    report.judge("API writes after a clean restart", report.median(WRITES, Doorbell), AtMost(0.0));
    Ok(())
}
