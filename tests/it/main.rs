//! Tests against a real kube-apiserver and etcd, one module a topic.
#![cfg(feature = "server")]

mod support;

mod access;
mod annotate;
mod cache_before_queue;
mod cli;
mod commands;
mod control_plane;
mod demo;
mod election;
mod honest_receipts;
mod hooks;
mod http_api;
mod library;
mod library_examples;
mod listeners;
mod no_confused_deputy;
mod one_queue;
mod one_watch;
mod page;
mod secrets_stay_in;
mod template_faults;
mod template_sources;
mod templates;
mod triggers_go_first;
mod webhook_routing;
mod webhook_senders;
