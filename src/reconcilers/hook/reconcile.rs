//! One run of a hook.

use std::sync::{Arc, Once};

use serde_json::{Map, Value};

use super::answer::{Answer, Wishes};
use super::fields::Fields;
use super::metadata::{Editor, children_are_spoken_for};
use super::related::Choice;
use super::request::{ObjectMap, Request};
use super::rules::Rule;
use super::transport::Endpoint;
use super::{Hook, Protocol, Related, Setback};
use crate::cache::ApiClient;
use crate::reconcilers::children::{Brood, Plan};
use crate::reconcilers::parent::{Parent, is_terminating};
use crate::reconcilers::report::Success;
use crate::reconcilers::secrets::SecretValues;
use crate::reconcilers::{Failure, Family};
use crate::{Action, Cause, Run};

pub(crate) struct Reconciler {
    family: Family,
    hook: Hook,
    sync: Endpoint,
    finalize: Option<Endpoint>,
    customize: Option<(Endpoint, Related)>,
    editor: Editor,
    /// An odd field is logged once, not on every run.
    warned: Once,
}

impl Reconciler {
    /// `related` goes with a customize hook. Fails if a file that the hook names cannot be used.
    pub(crate) fn new(
        family: Family,
        hook: Hook,
        related: Option<Related>,
        api: ApiClient,
    ) -> Result<Self, String> {
        let optional =
            |name, url: &Option<_>| url.as_ref().map(|url| Endpoint::new(name, url, &hook)).transpose();
        Ok(Self {
            sync: Endpoint::new("sync", &hook.sync_url, &hook)?,
            finalize: optional("finalize", &hook.finalize_url)?,
            customize: optional("customize", &hook.customize_url)?.zip(related),
            editor: Editor::new(&hook.controller, &hook.finalizer, api, family.primary.clone()),
            warned: Once::new(),
            family,
            hook,
        })
    }

    pub(crate) async fn reconcile(&self, object: &Value) -> Result<Action, crate::Failure> {
        // The brood keeps the parent as the run found it; this copy follows the run's own writes.
        let mut current = object.clone();
        let mut brood = self.family.children.of(self.parent(object));
        let (reporter, deadline) = (&self.family.reporter, self.family.timeout.start());

        let (mut answer, plan) = match deadline.meet(self.consult(&mut current, &mut brood)).await {
            Ok(Some(answered)) => answered,
            Ok(None) => return Ok(Action::await_change()),
            Err(Setback::Busy { message, retry_after: None }) => return Err(message.into()),
            Err(Setback::Busy { message, retry_after: Some(delay) }) => {
                return Err(crate::Failure::retry_after(message, delay));
            }
            Err(Setback::Failed(failure)) => {
                return Err(reporter
                    .report_failure(self.parent(&current), failure, None, &brood.secrets)
                    .await
                    .into());
            }
        };
        let acted = deadline.meet(self.act(&answer, plan, &mut current, &mut brood)).await;

        // The status is written even after a failure: it may be the only record of what the hook has done.
        let status = answer.status.take().map(|status| self.without_reported_condition(status));
        let parent = self.parent(&current);
        if let Err(failure) = acted {
            return Err(reporter.report_failure(parent, failure, status, &brood.secrets).await.into());
        }
        let waiting = brood.left_out().collect();
        match reporter.report(parent, Ok(Success { status, waiting }), &brood.secrets).await {
            Err(failure) if !(failure.is_parent_gone() && is_terminating(object)) => Err(failure.into()),
            _ => Ok(answer.resync_after.map_or_else(Action::await_change, Action::requeue)),
        }
    }

    /// Calls the hook and checks its answer. There is a plan if the children are the hook's to manage,
    /// and nothing at all if the hook has had its last word on this parent.
    async fn consult(
        &self,
        current: &mut Value,
        brood: &mut Brood<'_>,
    ) -> Result<Option<(Answer, Option<Plan>)>, Setback> {
        let (deleted, held) = (is_terminating(current), self.editor.holds(current));
        let endpoint = match (&self.finalize, deleted, held) {
            (Some(finalize), true, true) => finalize,
            (Some(_), true, false) => return Ok(None),
            (Some(_), false, _) => {
                self.editor.set_finalizer(current, true).await?;
                &self.sync
            }
            // Left from when there was a finalize hook. A sync hook that is down must not hold it up.
            (None, true, true) => {
                self.editor.set_finalizer(current, false).await?;
                return Ok(None);
            }
            (None, ..) => &self.sync,
        };
        let finalizing = deleted && held;
        let mut answer = self.ask(endpoint, self.parent(current), brood, finalizing).await?;
        answer.finalized &= finalizing;

        let last_word = answer.finalized && self.hook.protocol == Protocol::Composite;
        if deleted && (!finalizing || last_word || children_are_spoken_for(current)) {
            return Ok(Some((answer, None)));
        }
        let children = std::mem::take(&mut answer.children);
        let wishes = Wishes::sort(children, brood.observed(), self.parent(current).namespace());
        let plan = brood.plan(wishes.wanted, &wishes.echoed).await?;
        Ok(Some((answer, Some(plan))))
    }

    async fn act(
        &self,
        answer: &Answer,
        plan: Option<Plan>,
        current: &mut Value,
        brood: &mut Brood<'_>,
    ) -> Result<(), Failure> {
        self.editor.decorate(current, &answer.labels, &answer.annotations, brood.secrets.any()).await?;
        if let Some(plan) = plan {
            brood.apply(&plan).await?;
            brood.prune(&plan).await?;
        }
        if answer.finalized || self.finalize.is_none() {
            self.editor.set_finalizer(current, false).await?;
        }
        Ok(())
    }

    async fn ask(
        &self,
        endpoint: &Endpoint,
        parent: Parent<'_>,
        brood: &mut Brood<'_>,
        finalizing: bool,
    ) -> Result<Answer, Setback> {
        let (controller, watched) = (&self.definition()?, &self.family.watched);
        let (kinds, objects) = match self.choose(controller, parent, &brood.secrets).await? {
            Some(choice) => (choice.kinds.clone(), choice.read(parent, watched)?),
            None => Default::default(),
        };
        brood.secrets.note(&objects);

        let Hook { protocol, version, .. } = self.hook;
        let kinds = kinds.into_iter().map(|watch| watched[watch].objects.names());
        let related = ObjectMap::new(version, parent.namespace(), kinds, &objects);
        let children =
            ObjectMap::new(version, parent.namespace(), self.family.children.kinds(), brood.observed());
        let object = parent.object;
        let request = match protocol {
            Protocol::Composite => {
                Request::Composite { controller, parent: object, children, related, finalizing }
            }
            Protocol::Decorator => {
                Request::Decorator { controller, object, attachments: children, related, finalizing }
            }
        };
        let answer =
            self.call(endpoint, parent, &request, &brood.secrets, |it| Answer::read(it, protocol)).await?;
        brood.secrets.note(&answer.children);
        Ok(answer)
    }

    /// What the customize hook chooses, if there is one.
    async fn choose(
        &self,
        controller: &Value,
        parent: Parent<'_>,
        secrets: &SecretValues,
    ) -> Result<Option<Arc<Choice>>, Setback> {
        let Some((endpoint, related)) = &self.customize else { return Ok(None) };
        // A trigger says that something has changed out of Doorbell's sight.
        let triggered = Run::current()
            .is_some_and(|run| run.causes().any(|cause| matches!(cause, Cause::Trigger | Cause::Webhook)));
        if let Some(choice) = related.standing_choice(parent).filter(|_| !triggered) {
            return Ok(Some(choice));
        }
        let request = Request::Customize { controller, parent: parent.object };
        let rules = self.call(endpoint, parent, &request, secrets, Rule::read_all).await?;
        let choice = Arc::new(Choice::new(&rules, parent, &self.family.watched, self.hook.version)?);
        related.keep(parent.key(), choice.clone(), &self.family.primary);
        Ok(Some(choice))
    }

    async fn call<T>(
        &self,
        endpoint: &Endpoint,
        parent: Parent<'_>,
        request: &Request<'_>,
        secrets: &SecretValues,
        read: impl FnOnce(&mut Fields) -> Result<T, String>,
    ) -> Result<T, Setback> {
        let request = serde_json::to_vec(request).map_err(|error| Failure::new("HookFailed", error))?;
        let body = endpoint.call(parent.uid(), request, secrets).await?;
        let malformed = |why| {
            Failure::new("InvalidAnswer", format!("the {} hook's answer is invalid: {why}", endpoint.name))
        };
        let mut fields = Fields::parse(&body).map_err(malformed)?;
        let answer = read(&mut fields).map_err(malformed)?;
        match fields.oddities().join(", ") {
            oddities if oddities.is_empty() => {}
            oddities if self.hook.strict => return Err(malformed(oddities).into()),
            oddities => self.warned.call_once(|| {
                let ignored = crate::text::clipped(secrets.hide(oddities));
                tracing::warn!(
                    hook = endpoint.name,
                    ignored,
                    "an answer has odd fields; `strict` would refuse it"
                );
            }),
        }
        Ok(answer)
    }

    fn definition(&self) -> Result<Value, Failure> {
        let owned =
            self.family.children.owned().iter().map(|owned| Ok((owned.objects.resource()?, owned.update)));
        let owned = owned.collect::<Result<Vec<_>, Failure>>()?;
        Ok(self.hook.definition(&*self.family.primary.resource()?, &owned))
    }

    /// A hook that sends back the status it got would keep Doorbell's last Ready condition for ever.
    fn without_reported_condition(&self, mut status: Map<String, Value>) -> Map<String, Value> {
        if self.family.reporter.style.ready
            && let Some(Value::Array(conditions)) = status.get_mut("conditions")
        {
            conditions.retain(|condition| condition["type"] != "Ready");
        }
        status
    }

    fn parent<'a>(&'a self, object: &'a Value) -> Parent<'a> {
        Parent { kind: self.family.primary.kind(), object }
    }
}
