//! What a caller can ask for.

use std::fmt;

use crate::{cache::Cache, controller::Engine};

/// Something that a caller wants to do. A `namespace` of `None` means all of them, or a cluster-scoped
/// object; a `name` of `None` means any object.
#[derive(Clone, Copy)]
pub(crate) enum Right<'a> {
    Trigger {
        engine: &'a Engine,
        namespace: Option<&'a str>,
        name: Option<&'a str>,
    },
    /// Read receipts, which is for those who may trigger too.
    Follow {
        engine: &'a Engine,
        namespace: Option<&'a str>,
        name: Option<&'a str>,
    },
    /// Read histories, the queue and deliveries.
    Inspect {
        engine: &'a Engine,
        namespace: Option<&'a str>,
        name: Option<&'a str>,
    },
    /// Read objects, with the Kubernetes verb `get`, `list` or `watch`.
    Read {
        cache: &'a Cache,
        verb: &'static str,
        namespace: Option<&'a str>,
        name: Option<&'a str>,
    },
    /// Ask for a list of controllers, caches or receivers, which then holds those that may be seen.
    Browse,
    /// See that a controller exists, with its counts.
    SeeController(&'a Engine),
    /// See that a cache exists, with its bookmark.
    SeeCache(&'a Cache),
    /// See who leads, which is also for those who may see a controller.
    SeeLeader,
    Relist(&'a Cache),
    Metrics,
}

/// The objects that a right is about.
pub(super) struct Reach<'a> {
    pub cache: &'a Cache,
    /// `None` stands for the whole cluster.
    pub namespaces: Vec<Option<&'a str>>,
    pub name: Option<&'a str>,
}

impl<'a> Right<'a> {
    pub(super) fn reach(self) -> Option<Reach<'a>> {
        let (cache, namespace, name): (&Cache, _, _) = match self {
            Self::Trigger { engine, namespace, name }
            | Self::Follow { engine, namespace, name }
            | Self::Inspect { engine, namespace, name } => (&engine.primary, namespace, name),
            Self::Read { cache, namespace, name, .. } => (cache, namespace, name),
            Self::SeeController(engine) => (&engine.primary, None, None),
            Self::SeeCache(cache) | Self::Relist(cache) => (cache, None, None),
            Self::Browse | Self::SeeLeader | Self::Metrics => return None,
        };
        // All that a cache of a few namespaces holds needs no right beyond those.
        let namespaces = if namespace.is_some() { vec![namespace] } else { cache.selection.watches() };
        Some(Reach { cache, namespaces, name })
    }
}

/// As the end of "… may not".
impl fmt::Display for Right<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (namespace, name) = match *self {
            Self::Trigger { engine, namespace, name } => {
                write!(f, "trigger {}", engine.name).map(|()| (namespace, name))?
            }
            Self::Follow { engine, namespace, name } | Self::Inspect { engine, namespace, name } => {
                write!(f, "read the runs of {}", engine.name).map(|()| (namespace, name))?
            }
            Self::Read { cache, verb, namespace, name } => {
                write!(f, "{verb} {}", cache.name()).map(|()| (namespace, name))?
            }
            Self::Browse => return f.write_str("read"),
            Self::SeeController(engine) => return write!(f, "see the controller {}", engine.name),
            Self::SeeCache(cache) => return write!(f, "see the cache {}", cache.name()),
            Self::Relist(cache) => return write!(f, "relist {}", cache.name()),
            Self::SeeLeader => return f.write_str("see who leads"),
            Self::Metrics => return f.write_str("get /metrics"),
        };
        match (namespace, name) {
            (Some(namespace), Some(name)) => write!(f, " for {namespace}/{name}"),
            (None, Some(name)) => write!(f, " for {name}"),
            (Some(namespace), None) => write!(f, " in the namespace {namespace}"),
            (None, None) => f.write_str(" in every namespace; name one"),
        }
    }
}
