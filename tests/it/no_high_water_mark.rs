//! Objects are compared one by one: a gap loses no change, and a relist invents none.

use serde_json::{Value, json};

use crate::support::{App, Cluster, FeedReader, Proxy, Runs, Server, config_of};

/// Breaks the watch, changes objects meanwhile, and gives what the feed then says.
async fn changes_across_a_gap(relist: bool) -> Vec<String> {
    let (cluster, mut runs) = (Cluster::shared().await, Runs::start().await);
    let proxy = Proxy::to_api_server(&cluster).await;
    cluster.apply_apps(&["deleted", "edited", "remade", "untouched"]).await;
    let server =
        Server::builder(&cluster, &config_of(&runs.controller())).through(&cluster, &proxy).start().await;
    let apps = server.cache("apps");
    runs.expect(&server, &["deleted", "edited", "remade", "untouched"]).await;
    let mut feed = FeedReader::start(&server, "apps").await;

    proxy.cut().await;
    apps.failing("connection").await;
    cluster.delete::<App>("deleted").await;
    cluster.apply_app("edited", json!({"colour": "red"})).await;
    cluster.apply_app("edited", json!({"colour": "blue"})).await;
    cluster.delete::<App>("remade").await;
    cluster.apply_apps(&["remade"]).await;
    if relist {
        server.post(&apps.path("relist")).await.expect(202);
    }
    proxy.restore();

    apps.equals(&cluster, &[cluster.apps_path()]).await;
    runs.expect(&server, &["edited", "remade"]).await;
    assert_eq!(apps.count("lists").await, 1 + u64::from(relist));
    assert_eq!(apps.count("rewinds").await, 0, "a missing object proves no rewind");
    let changes = feed.catch_up(&server).await;
    assert_eq!(feed.objects, apps.objects().await);
    changes
}

#[tokio::test]
async fn a_broken_watch_resumes_with_every_change_that_it_missed() {
    let all = ["DELETED deleted", "MODIFIED edited", "MODIFIED edited", "DELETED remade", "ADDED remade"];
    assert_eq!(changes_across_a_gap(false).await, all);
}

#[tokio::test]
async fn a_relist_emits_only_real_differences_missed_deletions_included() {
    let differences = ["DELETED deleted", "MODIFIED edited", "DELETED remade", "ADDED remade"];
    assert_eq!(changes_across_a_gap(true).await, differences);
}

#[tokio::test]
async fn an_object_may_leave_a_selector_and_enter_it_again_watched_or_not() {
    let (cluster, mut runs) = (Cluster::shared().await, Runs::start().await);
    let proxy = Proxy::to_api_server(&cluster).await;
    let label = async |name, tier| {
        cluster.apply::<App>(name, json!({"metadata": {"labels": {"tier": tier}}})).await;
    };
    label("shop", "web").await;
    label("blog", "web").await;
    let mut controller = runs.controller();
    controller["primary"]["labelSelector"] = Value::from("tier=web");
    let server = Server::builder(&cluster, &config_of(&controller)).through(&cluster, &proxy).start().await;
    let (apps, selected) = (server.cache("apps"), [cluster.apps_path() + "?labelSelector=tier%3Dweb"]);
    runs.expect(&server, &["blog", "shop"]).await;
    let mut feed = FeedReader::start(&server, "apps").await;

    label("shop", "batch").await;
    apps.equals(&cluster, &selected).await;
    server.post(&format!("/v1/reconcile/apps/{}/shop", cluster.namespace)).await.expect(404);
    label("shop", "web").await;
    runs.expect(&server, &["shop"]).await;
    assert_eq!(feed.catch_up(&server).await, ["DELETED shop", "ADDED shop"]);

    proxy.cut().await;
    label("shop", "batch").await;
    label("shop", "web").await;
    label("blog", "batch").await;
    proxy.restore();
    apps.equals(&cluster, &selected).await;
    runs.expect(&server, &["shop"]).await;
    assert_eq!(feed.catch_up(&server).await, ["DELETED shop", "ADDED shop", "DELETED blog"]);
    assert_eq!(apps.count("rewinds").await, 0);
}
