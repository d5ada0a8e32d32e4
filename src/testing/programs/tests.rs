use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

const BASIC: &[Part] = &archive::PARTS;

/// Serves an archive laid out as envtest's are, and counts the downloads.
async fn file_server() -> (Archive, Arc<AtomicUsize>) {
    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
    for name in ["etcd", "kube-apiserver", "kubectl"] {
        let mut header = tar::Header::new_gnu();
        header.set_size(name.len() as u64);
        tar.append_data(&mut header, format!("controller-tools/envtest/{name}"), name.as_bytes()).unwrap();
    }
    let bytes = tar.into_inner().unwrap().finish().unwrap();
    let sha512 = hex::encode(ring::digest::digest(&ring::digest::SHA512, &bytes));
    let downloads = Arc::new(AtomicUsize::new(0));
    let counter = downloads.clone();
    // Release downloads are redirected to another host.
    let routes = axum::Router::new()
        .route("/release", axum::routing::get(async || axum::response::Redirect::temporary("/blob")))
        .fallback(move || {
            counter.fetch_add(1, Ordering::SeqCst);
            std::future::ready(bytes.clone())
        });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/release", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    (Archive { url, sha512 }, downloads)
}

fn finder(cache: &Path, archive: Archive) -> Finder {
    let version = DEFAULT_VERSION.to_owned();
    Finder {
        assets: None,
        cache: Some(cache.to_owned()),
        version,
        conda_tools: vec![],
        archive: Some(archive),
    }
}

#[tokio::test]
async fn installs_that_race_download_the_archive_once() {
    let (cache, (archive, downloads)) = (tempfile::tempdir().unwrap(), file_server().await);
    let finder = finder(cache.path(), archive);

    let found = futures::future::try_join_all((0..3).map(|_| finder.find(BASIC))).await.unwrap();

    assert_eq!(downloads.load(Ordering::SeqCst), 1);
    for bin in found {
        assert_eq!(fs::read_to_string(bin.join("kube-apiserver")).unwrap(), "kube-apiserver");
        assert_eq!(fs::metadata(bin.join("etcd")).unwrap().permissions().mode() & 0o777, 0o755);
    }
}

#[tokio::test]
async fn an_archive_with_the_wrong_checksum_leaves_nothing_and_the_error_says_what_to_install() {
    let (cache, (archive, _)) = (tempfile::tempdir().unwrap(), file_server().await);
    let finder = finder(cache.path(), Archive { sha512: "0".repeat(128), ..archive });

    let error = finder.find(BASIC).await.unwrap_err().to_string();

    for part in ["SHA-512 checksum", "Put micromamba on PATH", "holds etcd, kube-apiserver"] {
        assert!(error.contains(part), "{error}");
    }
    let left: Vec<_> = fs::read_dir(cache.path()).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(left, ["install.lock"]);
}

#[tokio::test]
async fn the_archive_is_tried_after_conda_fails() {
    let (cache, (archive, _)) = (tempfile::tempdir().unwrap(), file_server().await);
    let finder = Finder { conda_tools: vec!["false".into()], ..finder(cache.path(), archive) };
    assert_eq!(finder.find(BASIC).await.unwrap(), cache.path().join("envtest-1.34.1/bin"));
}

#[tokio::test]
async fn kubebuilder_assets_come_first_and_an_incomplete_folder_is_an_error() {
    let (dir, (archive, downloads)) = (tempfile::tempdir().unwrap(), file_server().await);
    let finder = Finder { assets: Some(dir.path().to_owned()), ..finder(dir.path(), archive) };

    fs::write(dir.path().join("etcd"), "").unwrap();
    let error = finder.find(BASIC).await.unwrap_err().to_string();
    assert!(error.contains("has no kube-apiserver"), "{error}");

    fs::write(dir.path().join("kube-apiserver"), "").unwrap();
    assert_eq!(finder.find(BASIC).await.unwrap(), dir.path());

    let error = finder.find(&[Part::Etcd, Part::ControllerManager]).await.unwrap_err().to_string();
    assert!(error.contains("archives have no kube-controller-manager"), "{error}");
    assert_eq!(downloads.load(Ordering::SeqCst), 0);
}

#[tokio::test]
async fn a_version_is_three_numbers() {
    let (cache, (archive, _)) = (tempfile::tempdir().unwrap(), file_server().await);
    for version in ["latest", "1.34", "../1.2"] {
        let finder = Finder { version: version.to_owned(), ..finder(cache.path(), archive.clone()) };
        let error = finder.find(BASIC).await.unwrap_err().to_string();
        assert!(error.contains("is not a version like"), "{error}");
    }
}
