//! An HTTP-triggered reconciliation server and library for Kubernetes.
