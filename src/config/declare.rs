//! The library calls that a configuration stands for.

use std::sync::Arc;

use anyhow::Context;
use serde_json::Value;

use super::{Config, Controller, Key, Problems, Resource};
use crate::cache::Selection;
use crate::reconcilers::children::{Children, Owned};
use crate::reconcilers::objects::Objects;
use crate::reconcilers::report::{Reporter, Style};
use crate::reconcilers::watched::{self, Watched};
use crate::reconcilers::{Family, Timeout, hook, template};
use crate::{ControllerBuilder, Doorbell, DoorbellBuilder, Scope};

impl Config {
    /// Declares every cache and controller. Nothing starts.
    pub(crate) fn declare(&self, mut options: DoorbellBuilder) -> anyhow::Result<Doorbell> {
        if let Some(folder) = &self.state_dir {
            options = options.state_dir(&folder.0);
        }
        if let Some(traces) = &self.traces {
            options = options.traces(traces.collector()?);
        }
        let bell = options.drain_timeout(self.drain_timeout.0).build();
        // Named caches come first: an unnamed mention of the same watch then shares the name.
        let mut resources = self.resources();
        resources.sort_by_key(|(.., resource)| resource.name.is_none());
        for (at, _, resource) in resources {
            resource.objects(&bell).with_context(|| at.to_string())?;
        }
        for (at, controller) in Key::default().key("controllers").items(&self.controllers) {
            controller.declare(&bell, self).with_context(|| at.to_string())?;
        }
        Ok(bell)
    }
}

impl Controller {
    fn declare(&self, bell: &Doorbell, config: &Config) -> anyhow::Result<()> {
        if self.skip_unchanged_on_restart && config.state_dir.is_none() {
            tracing::warn!(
                controller = self.name,
                "`skipUnchangedOnRestart` does nothing without a state folder"
            );
        }
        if let Some(annotate) = &self.annotate {
            return annotate.declare(self, bell);
        }
        if let Some(hook) = self.compile_hook(&Key::default(), &mut Problems::default()) {
            return self.declare_hook(hook, bell, config);
        }
        let style = Style::merged(&self.primary.kind(), self.report_status);
        let (builder, family) = self.begin(bell, config, style, None)?;
        if let Some(template) = self.compile_template(&Key::default(), &mut Problems::default()) {
            let reconciler = Arc::new(template::Reconciler::new(family, template)?);
            let reconcile =
                async |object: Arc<Value>, with: Arc<template::Reconciler>| with.reconcile(&object).await;
            // A run works until its own writes change nothing more.
            builder.ignore_own_writes().run(reconcile, reconciler)?;
        }
        Ok(())
    }

    fn declare_hook(&self, hook: hook::Hook, bell: &Doorbell, config: &Config) -> anyhow::Result<()> {
        let primary = self.primary.objects(bell)?;
        let related = hook.customize_url.is_some().then(|| hook::Related::new(&primary));
        let style = hook.protocol.style(primary.kind(), self.report_status);
        let (builder, family) = self.begin(bell, config, style, related.as_ref())?;
        let reconciler =
            hook::Reconciler::new(family, hook, related, bell.api()).map_err(anyhow::Error::msg)?;
        let reconcile = async |object: Arc<Value>, with: Arc<hook::Reconciler>| with.reconcile(&object).await;
        // The echo of a run's writes brings the next call: that is how a hook sees what it asked for.
        builder.run(reconcile, Arc::new(reconciler))?;
        Ok(())
    }

    /// All that does not depend on the kind of reconciler. With `related`, a watched object concerns only
    /// the primaries that have chosen it.
    fn begin(
        &self,
        bell: &Doorbell,
        config: &Config,
        style: Style,
        related: Option<&hook::Related>,
    ) -> anyhow::Result<(ControllerBuilder<Value>, Family)> {
        let primary = self.primary.objects(bell)?;
        let mut builder = self.with_settings(bell.controller_of(&self.name, &primary.0));
        let mut owned = Vec::new();
        for resource in &self.owns {
            let objects = resource.objects(bell)?;
            builder = builder.owns_store(&objects.0);
            owned.push(Owned { objects, update: resource.update.unwrap_or_default() });
        }
        let mut watched = Vec::new();
        for resource in &self.watches {
            let objects = resource.objects(bell)?;
            let names = resource.compile_names(&Key::default(), &mut Problems::default());
            builder = match (names.clone(), related) {
                // An error in `names` is reported by the object's run.
                (Some(names), _) => builder.watches_store_named(&objects.0, move |object| {
                    watched::referred_names(&names, object).unwrap_or_default()
                }),
                (None, Some(related)) => builder.watches_store(&objects.0, related.mapper(watched.len())),
                (None, None) => builder.watches_store(&objects.0, watched::all_who_see_it(&primary)),
            };
            watched.push(Watched { objects, names });
        }
        let is_peer = |other: &&Self| {
            other.name != self.name && other.annotate.is_none() && other.primary.may_overlap(&self.primary)
        };
        let peers = config.controllers.iter().filter(is_peer).map(|peer| peer.name.clone()).collect();
        let family = Family {
            children: Children::new(&self.name, bell.api(), primary.clone(), owned),
            reporter: Reporter::new(&self.name, peers, style, bell.api(), primary.clone()),
            timeout: Timeout::take_over(&mut builder),
            watched,
            primary,
        };
        Ok((builder, family))
    }

    pub(super) fn with_settings(&self, mut builder: ControllerBuilder<Value>) -> ControllerBuilder<Value> {
        if let Some(runs) = self.concurrency {
            builder = builder.concurrency(runs.get());
        }
        if let Some(timeout) = self.timeout {
            builder = builder.timeout(timeout.0);
        }
        if let Some(every) = self.resync {
            builder = builder.resync(every.0);
        }
        if let Some(interval) = self.min_interval {
            builder = builder.min_interval(interval.0);
        }
        if self.skip_unchanged_on_restart {
            builder = builder.skip_unchanged_on_restart(&format!("{} {self:?}", env!("CARGO_PKG_VERSION")));
        }
        builder
    }
}

impl Resource {
    pub(super) fn objects(&self, bell: &Doorbell) -> Result<Objects, crate::Error> {
        bell.store(self.kind(), self.metadata_only(), &self.scope()).map(Objects)
    }

    pub(crate) fn selection(&self) -> Result<Selection, crate::Error> {
        Selection::new(self.kind(), self.metadata_only(), &self.scope())
    }

    /// Whether an object could be in both. Selectors are not compared.
    fn may_overlap(&self, other: &Self) -> bool {
        let namespaces = self.namespaces.as_ref().zip(other.namespaces.as_ref());
        (self.group(), &self.kind) == (other.group(), &other.kind)
            && namespaces.is_none_or(|(ours, theirs)| ours.iter().any(|namespace| theirs.contains(namespace)))
    }

    fn scope(&self) -> Scope {
        let mut scope = (self.namespaces.as_ref().map_or_else(Scope::all, Scope::namespaces))
            .labels(self.label_selector.as_deref().unwrap_or_default())
            .fields(self.field_selector.as_deref().unwrap_or_default())
            .expose(self.expose.unwrap_or(true))
            .keep_managed_fields(self.keep_managed_fields)
            .streaming_list(self.streaming_list)
            .compress(self.compress.unwrap_or(true));
        if let Some(name) = &self.name {
            scope = scope.named(name);
        }
        if let Some(size) = self.feed_history {
            scope = scope.feed_history(size.0);
        }
        scope
    }
}
