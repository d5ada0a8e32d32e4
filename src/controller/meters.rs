//! A controller's metrics. No label grows with the number of objects.

use metrics::{Counter, Histogram, counter, gauge, histogram};

use super::Engine;

pub(super) struct Meters {
    pub succeeded: Counter,
    pub failed: Counter,
    pub triggers: Counter,
    pub run_duration: Histogram,
    pub trigger_to_start: Histogram,
}

impl Meters {
    pub fn new(controller: &str) -> Self {
        let labels = [("controller", controller.to_owned())];
        let runs = |outcome| counter!("doorbell_runs_total", "controller" => controller.to_owned(), "outcome" => outcome);
        Self {
            succeeded: runs("succeeded"),
            failed: runs("failed"),
            triggers: counter!("doorbell_triggers_total", &labels),
            run_duration: histogram!("doorbell_run_duration_seconds", &labels),
            trigger_to_start: histogram!("doorbell_trigger_to_start_seconds", &labels),
        }
    }
}

impl Engine {
    pub(super) fn record_gauges(&self) {
        let summary = self.summary();
        let controller = ("controller", self.name.to_string());
        let lanes = summary.lanes;
        for (lane, depth) in
            [("trigger", lanes.trigger), ("change", lanes.change), ("background", lanes.background)]
        {
            gauge!("doorbell_queue_depth", &[controller.clone(), ("lane", lane.into())]).set(depth as f64);
        }
        let gauges = [
            ("doorbell_queue_oldest_seconds", summary.oldest_wait_seconds),
            ("doorbell_running_objects", summary.running as f64),
            ("doorbell_failing_objects", summary.failing as f64),
            ("doorbell_unsettled_objects", summary.unsettled as f64),
        ];
        let labels = [controller];
        gauges.into_iter().for_each(|(name, value)| gauge!(name, &labels).set(value));
    }
}
