//! Tests against a real kube-apiserver and etcd, one module a topic.
#![cfg(feature = "server")]

mod support;

mod commands;
mod control_plane;
mod demo;
mod election;
mod no_confused_deputy;
mod secrets_stay_in;
mod template_faults;
mod template_sources;
mod templates;
mod one_queue;
mod triggers_go_first;
mod honest_receipts;
mod cache_before_queue;
mod one_watch;
mod http_api;
mod library;
mod library_examples;
