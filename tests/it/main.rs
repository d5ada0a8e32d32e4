//! Tests against a real kube-apiserver and etcd, one module a topic.
#![cfg(feature = "server")]

mod support;

mod control_plane;
