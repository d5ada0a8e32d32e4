//! `doorbell openapi`

pub(super) fn run() -> anyhow::Result<()> {
    super::print(crate::http::openapi_json().trim_end())
}
