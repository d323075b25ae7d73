//! The reasons for rejecting a whole feed message.

/// No variant quotes the rejected message, so each is safe to log.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum IngestError {
    #[error("{0}")]
    Unauthorized(&'static str),
    #[error("{0}")]
    Malformed(String),
    #[error("unsupported Content-Encoding: only gzip is accepted")]
    UnsupportedEncoding,
    #[error(
        "request body too large: send at most {max_mib} MiB, decompressed; no record was accepted"
    )]
    BodyTooLarge { max_mib: usize },
    #[error("timed out reading the request body; no record was accepted")]
    BodyTimeout,
    /// Names the limit that the client exceeded.
    #[error("this client address exceeds {0}; retry the request")]
    Throttled(&'static str),
    #[error("{0}; retry the request")]
    Unavailable(String),
}

impl IngestError {
    /// Every value that [`Self::outcome_label`] returns.
    pub(super) const OUTCOME_LABELS: [&str; 6] =
        ["denied", "malformed", "too_large", "too_slow", "throttled", "unavailable"];

    pub(super) fn overloaded() -> Self {
        Self::Unavailable("the service is overloaded".into())
    }

    pub(super) fn stopping() -> Self {
        Self::Unavailable("the service is stopping".into())
    }

    /// The `outcome` label of `feed_messages_total`.
    pub(super) fn outcome_label(&self) -> &'static str {
        match self {
            Self::Unauthorized(_) => "denied",
            Self::Malformed(_) | Self::UnsupportedEncoding => "malformed",
            Self::BodyTooLarge { .. } => "too_large",
            Self::BodyTimeout => "too_slow",
            Self::Throttled(_) => "throttled",
            Self::Unavailable(_) => "unavailable",
        }
    }
}
