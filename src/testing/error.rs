use super::Part;

pub(super) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a control plane could not be started or controlled.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The programs were not found and could not be installed.
    #[error(
        "cannot get the programs of a control plane: {reasons}. Put micromamba on PATH, or set \
         KUBEBUILDER_ASSETS to a folder that holds {needed}"
    )]
    #[non_exhaustive]
    NoPrograms {
        /// The programs' names.
        needed: String,
        /// What went wrong with each way of getting them.
        reasons: String,
    },
    /// A program exited, or never became ready.
    #[error("{part} did not become ready; its log ends:\n{log}")]
    #[non_exhaustive]
    NotReady {
        /// The program.
        part: Part,
        /// Its last lines of output.
        log: String,
    },
    /// Any other step failed.
    #[error("cannot {step}")]
    #[non_exhaustive]
    Failed {
        /// What was being done.
        step: String,
        /// Why it failed.
        source: Cause,
    },
}

impl Error {
    /// For `map_err`: names the step that failed.
    pub(super) fn during<E: Into<Cause>>(step: impl Into<String>) -> impl FnOnce(E) -> Self {
        move |source| Self::Failed { step: step.into(), source: source.into() }
    }

    pub(super) fn is_port_taken(&self) -> bool {
        matches!(self, Self::NotReady { log, .. } if log.contains("address already in use"))
    }
}
