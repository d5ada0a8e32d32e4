//! One run of a template.

use std::time::Duration;

use futures::future::try_join_all;
use serde_json::{Map, Value};

use super::source::SourceError;
use super::{Fetcher, Inputs, Template, by_kind};
use crate::Action;
use crate::reconcilers::children::Brood;
use crate::reconcilers::parent::{Parent, is_terminating};
use crate::reconcilers::report::Success;
use crate::reconcilers::{Failure, Family};

/// A template that reads its children is filled in again after each change to them, up to this often.
const MAX_PASSES: usize = 10;
/// The end of a deletion that the run itself began may be taken for its echo, so it is polled for.
const TERMINATION_POLL: Duration = Duration::from_secs(2);

pub(crate) struct Reconciler {
    family: Family,
    template: Template,
    fetchers: Vec<Fetcher>,
    reads_watched: bool,
    reads_children: bool,
}

impl Reconciler {
    pub(crate) fn new(family: Family, template: Template) -> Result<Self, SourceError> {
        let fetchers = template.sources.iter().map(|(name, source)| Fetcher::new(name, source.clone()));
        let fetchers = fetchers.collect::<Result<_, _>>()?;
        let (reads_watched, reads_children) = (template.reads_watched(), template.children_read_children());
        Ok(Self { family, template, fetchers, reads_watched, reads_children })
    }

    pub(crate) async fn reconcile(&self, object: &Value) -> Result<Action, Failure> {
        // From here on the children are the garbage collector's.
        if is_terminating(object) {
            return Ok(Action::await_change());
        }
        let parent = Parent { kind: self.family.primary.kind(), object };
        let mut brood = self.family.children.of(parent);
        let result = self.family.timeout.start().meet(self.run(parent, &mut brood)).await;
        self.family.reporter.report(parent, result, &brood.secrets).await?;
        Ok(if brood.awaits_deletion() { Action::requeue(TERMINATION_POLL) } else { Action::await_change() })
    }

    async fn run(&self, parent: Parent<'_>, brood: &mut Brood<'_>) -> Result<Success, Failure> {
        let object = parent.object;
        let watched = &self.watched(parent, brood)?;
        let sources = &self.fetch(object, watched).await?;
        let kinds = self.family.children.kinds();
        let unrendered = |error| Failure::new("TemplateFailed", explain_text_source(&error, sources));

        let mut changed = Vec::new();
        for _ in 0..MAX_PASSES {
            let children = &by_kind(object, &kinds, brood.observed().filter(|_| self.reads_children));
            let rendered = self.template.children(Inputs { object, sources, children, watched });
            let rendered = rendered.map_err(unrendered)?;
            let plan = brood
                .plan(rendered.children, rendered.waiting.iter().map(|waiting| &waiting.identity))
                .await?;
            changed = brood.apply(&plan).await?;
            if changed.is_empty() || !self.reads_children {
                changed = brood.prune(&plan).await?;
            }
            if changed.is_empty() || !self.reads_children {
                let children = &by_kind(object, &kinds, brood.observed());
                let status = self.template.status(Inputs { object, sources, children, watched });
                let waiting =
                    rendered.waiting.iter().map(ToString::to_string).chain(brood.left_out()).collect();
                return Ok(Success { status: Some(status.map_err(unrendered)?), waiting });
            }
        }
        let changed = changed.join(", ");
        Err(Failure::new(
            "Unsettled",
            format!("the template never settles: {changed} changed on pass {MAX_PASSES}"),
        ))
    }

    fn watched(&self, parent: Parent<'_>, brood: &mut Brood<'_>) -> Result<Value, Failure> {
        let mut objects = Vec::new();
        // Most entries are there only to cause runs, and decoding a namespace's worth of objects is not free.
        for watched in
            self.family.watched.iter().filter(|watched| self.reads_watched || watched.names.is_some())
        {
            objects.extend(watched.read(parent)?);
        }
        brood.secrets.note(objects.iter().filter(|_| self.reads_watched));
        let kinds: Vec<_> = self.family.watched.iter().map(|watched| watched.objects.names()).collect();
        Ok(by_kind(parent.object, &kinds, &objects))
    }

    async fn fetch(&self, object: &Value, watched: &Value) -> Result<Value, Failure> {
        let answers = try_join_all(self.fetchers.iter().map(|fetcher| fetcher.fetch(object, watched))).await;
        let answers = answers.map_err(|error| Failure::new("SourceFailed", error))?;
        let names = self.fetchers.iter().map(|fetcher| fetcher.name().to_owned());
        Ok(names.zip(answers).collect::<Map<_, _>>().into())
    }
}

/// A login page or an error with the status 200 is read as text, and fails only where a field is read.
fn explain_text_source(error: &impl ToString, sources: &Value) -> String {
    let error = error.to_string();
    let is_to_blame = |(name, answer): &(&String, &Value)| {
        answer.is_string() && error.contains(&format!("sources.{name}."))
    };
    match sources.as_object().into_iter().flatten().find(is_to_blame) {
        Some((name, _)) => format!("{error}; the source `{name}` answered with text, not JSON or YAML"),
        None => error,
    }
}
