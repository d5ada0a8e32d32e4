//! Caches with no cluster behind them, for tests of pure logic.

use super::{ApiClient, Cache, Kind, Scope, Selection};

pub fn cache(kind: &str) -> Cache {
    let no_cluster = tower::service_fn(|_| async { Err::<http::Response<String>, _>("there is no cluster") });
    let selection = Selection::new(Kind::new("v1", kind), false, &Scope::all()).unwrap();
    Cache::new(ApiClient::new(kube::Client::new(no_cluster, "default")), selection, Default::default())
}

pub fn object(kind: &str, name: &str, uid: &str, version: u64, colour: &str) -> String {
    let metadata = format!(
        r#"{{"name":"{name}","namespace":"default","uid":"{uid}","resourceVersion":"{version}","labels":{{"parity":"{}"}}}}"#,
        version % 2
    );
    format!(r#"{{"kind":"{kind}","apiVersion":"v1","metadata":{metadata},"data":{{"colour":"{colour}"}}}}"#)
}
