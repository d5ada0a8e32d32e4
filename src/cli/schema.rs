//! `doorbell schema`

use schemars::generate::SchemaSettings;
use serde_json::json;

use crate::config::Config;

pub(super) fn run() -> anyhow::Result<()> {
    // Draft 7 is the newest that the YAML language server knows well.
    let mut schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<Config>();
    schema.insert("title".to_owned(), json!("doorbell.yaml"));
    schema.insert(
        "patternProperties".to_owned(),
        json!({"^x-": {"description": "Ignored: a place for anchors."}}),
    );
    super::print(serde_json::to_string_pretty(&schema)?)
}
