//! Tests against a real kube-apiserver and etcd, one module a topic.
#![cfg(feature = "server")]

mod support;

mod access;
mod annotate;
mod cache_before_queue;
mod cache_scopes;
mod change_feed;
mod checkpoints;
mod cli;
mod commands;
mod compatibility;
mod control_plane;
mod demo;
mod election;
mod explanations;
mod failover;
mod forwarding;
mod honest_receipts;
mod hooks;
mod http_api;
mod library;
mod library_examples;
mod limits;
mod listeners;
mod monitoring;
mod never_back_in_time;
mod never_silently_stale;
mod no_confused_deputy;
mod no_high_water_mark;
mod no_trigger_is_lost;
mod one_queue;
mod one_watch;
mod page;
mod permissions;
mod rewinds_are_noticed;
mod secrets_stay_in;
mod soak;
mod template_faults;
mod template_sources;
mod templates;
mod triggers_go_first;
mod undecodable_objects;
mod webhook_routing;
mod webhook_senders;
