//! From a file to a checked [`Config`].

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde_json::Value;
use serde_path_to_error::Segment;

use super::lines::Lines;
use super::problems::ConfigError;
use super::{Config, FilePath, Key, Problems};
use crate::expr::Step;
use crate::suggest::did_you_mean;
use crate::yaml::{self, YamlError};

/// Four times what a ConfigMap can hold.
const MAX_FILE_BYTES: usize = 4 << 20;

impl Config {
    pub(crate) fn load(file: &Path) -> Result<Self, ConfigError> {
        Self::load_with(file, |_| {})
    }

    /// Loads the file, and lets `adjust` apply the command line before the rules are checked.
    pub(crate) fn load_with(file: &Path, adjust: impl FnOnce(&mut Self)) -> Result<Self, ConfigError> {
        let mut bytes = Vec::new();
        File::open(file)
            .and_then(|opened| opened.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| whole_file(file, None, format!("cannot read the file: {error}")))?;
        if bytes.len() > MAX_FILE_BYTES {
            return Err(whole_file(file, None, format!("the file is over {} MiB", MAX_FILE_BYTES >> 20)));
        }
        Self::parse(file, &bytes, adjust)
    }

    /// Reads `bytes` as the content of `file`.
    pub(crate) fn parse(
        file: &Path,
        bytes: &[u8],
        adjust: impl FnOnce(&mut Self),
    ) -> Result<Self, ConfigError> {
        let unreadable = |error: YamlError| whole_file(file, error.line, error.message);
        let text = yaml::decode(bytes).map_err(unreadable)?;
        let mut document = match <[Value; 1]>::try_from(yaml::documents(&text).map_err(unreadable)?) {
            Ok([document]) => document,
            Err(none) if none.is_empty() => {
                return Err(whole_file(file, None, "the file is empty".to_owned()));
            }
            Err(many) => {
                let message = format!("the file has {} YAML documents; a configuration is one", many.len());
                return Err(whole_file(file, None, message));
            }
        };
        // A place to define anchors, as in a Compose file.
        if let Some(settings) = document.as_object_mut() {
            settings.retain(|key, _| !key.starts_with("x-"));
        }

        let mut problems = Problems::default();
        let folder = file.parent().unwrap_or(Path::new(""));
        match FilePath::relative_to(folder, || serde_path_to_error::deserialize::<_, Self>(document)) {
            Ok(mut config) => {
                adjust(&mut config);
                config.watch_no_more_than_needed();
                config.check(&mut problems);
                if problems.0.is_empty() {
                    return Ok(config);
                }
            }
            Err(error) => problems.add(&key_of(error.path()), reword(&error.inner().to_string())),
        }
        let lines = Lines::of(&text);
        let mut problems: Vec<_> =
            problems.0.into_iter().map(|(key, message)| (lines.find(&key), key, message)).collect();
        problems.sort_by_key(|(line, ..)| *line);
        Err(ConfigError { file: file.to_owned(), problems })
    }
}

fn whole_file(file: &Path, line: Option<usize>, message: String) -> ConfigError {
    ConfigError { file: file.to_owned(), problems: vec![(line, Key::default(), message)] }
}

fn key_of(path: &serde_path_to_error::Path) -> Key {
    Key::default().join(path.iter().filter_map(|segment| match segment {
        Segment::Seq { index } => Some(Step::Index(*index)),
        Segment::Map { key } | Segment::Enum { variant: key } => Some(Step::Key(key.clone())),
        Segment::Unknown => None,
    }))
}

/// Serde's message, in the words of someone who writes YAML.
fn reword(message: &str) -> String {
    for (serde, ours) in [("unknown field ", "key"), ("unknown variant ", "value")] {
        if let Some(rest) = message.strip_prefix(serde) {
            let mut quoted = rest.split('`').skip(1).step_by(2);
            let (wrong, known) = (quoted.next().unwrap_or_default(), quoted.collect::<Vec<_>>());
            let mut hint = did_you_mean(wrong, known.iter().copied());
            if hint.is_empty() {
                hint = format!("; expected one of {}", known.join(", "));
            }
            return format!("unknown {ours} `{}`{hint}", wrong.escape_debug());
        }
    }
    let message = match message.split_once("expected struct ") {
        Some((found, _)) => format!("{found}expected a map"),
        None => message.to_owned(),
    };
    [
        ("missing field", "missing key"),
        ("invalid type: ", "found "),
        ("invalid value: ", "found "),
        ("sequence", "list"),
        ("a nonzero usize", "a whole number above 0"),
    ]
    .into_iter()
    .fold(message, |message, (serde, ours)| message.replace(serde, ours))
}
