//! Git URLs and image references, each of which has many spellings.

/// `host/path` in lower case, for a URL or for the `git@host:path` form.
///
/// The port is dropped, because one repository has different ports for SSH and HTTPS.
pub(super) fn git_repository(url: &str) -> Option<String> {
    let url = url.trim().split(['?', '#']).next()?;
    let (authority, path) = match url.split_once("://") {
        Some((_, rest)) => rest.split_once('/')?,
        None => url.split_at_checked(url.find([':', '/'])?)?,
    };
    let host = authority.rsplit('@').next()?;
    let host = match host.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => host,
    };
    let path = path.trim_start_matches(':').trim_matches('/').to_lowercase();
    let path = path.strip_suffix(".git").unwrap_or(&path);
    (!host.is_empty() && !path.is_empty()).then(|| format!("{}/{path}", host.to_lowercase()))
}

/// An image reference with Docker's defaults filled in. A part that is absent is empty.
#[derive(Debug, PartialEq)]
pub(super) struct Image {
    pub(super) registry: String,
    pub(super) repository: String,
    pub(super) tag: String,
    pub(super) digest: String,
}

impl Image {
    pub(super) fn parse(reference: &str) -> Option<Self> {
        let reference = reference.trim();
        let reference = reference.split_once("://").map_or(reference, |(_, rest)| rest);
        let (rest, digest) = reference.split_once('@').unwrap_or((reference, ""));
        let (name, tag) = match rest.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, tag),
            _ => (rest, if digest.is_empty() { "latest" } else { "" }),
        };
        let name = name.to_lowercase();
        let (registry, repository) = match name.split_once('/') {
            Some(("index.docker.io" | "registry-1.docker.io", path)) => ("docker.io", path),
            Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
            _ => ("docker.io", name.as_str()),
        };
        let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
        if repository.split('/').any(|part| part.is_empty() || !part.chars().all(allowed)) {
            return None;
        }
        let library = if registry == "docker.io" && !repository.contains('/') { "library/" } else { "" };
        Some(Self {
            registry: registry.strip_suffix(":443").unwrap_or(registry).to_owned(),
            repository: format!("{library}{repository}"),
            tag: tag.to_owned(),
            digest: digest.to_owned(),
        })
    }

    pub(super) fn name(&self) -> String {
        format!("{}/{}", self.registry, self.repository)
    }
}
