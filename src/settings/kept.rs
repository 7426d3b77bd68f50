//! Values that may be secret, and so may be kept outside the settings file.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use serde::Deserialize;

const LARGEST_SECRET: u64 = 64 * 1024;

/// Where a value is found that may be secret.
#[derive(Clone, Debug, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "this takes { file = \"path\" } or { env = \"NAME\" }, or the text itself"
)]
pub enum Kept {
    Here(String),
    File { file: PathBuf },
    Variable { env: String },
}

impl Kept {
    pub fn read(&self) -> Result<String, String> {
        let mut text = String::new();
        match self {
            Self::Here(here) => text.clone_from(here),
            Self::Variable { env } => {
                text = std::env::var(env).map_err(|_| format!("{env} is not set to text in the environment"))?
            }
            Self::File { file } => {
                let read = File::open(file).and_then(|file| file.take(LARGEST_SECRET + 1).read_to_string(&mut text));
                read.map_err(|error| format!("{}: {error}", file.display()))?;
            }
        }
        match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
            value if value.trim().is_empty() => Err("it is empty".into()),
            value if value.contains('\0') || text.len() as u64 > LARGEST_SECRET => {
                Err(format!("it has a NUL, or over {LARGEST_SECRET} bytes"))
            }
            value => Ok(value.into()),
        }
    }

    pub(super) fn path(&mut self) -> Option<&mut PathBuf> {
        if let Self::File { file } = self { Some(file) } else { None }
    }
}
