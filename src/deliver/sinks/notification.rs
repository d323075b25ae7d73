//! An alert with the additional fields that a receiver gets.

use compact_str::CompactString;

use crate::deliver::ErasedPhones;
use crate::wire::{Alert, AlertState, Evidence, Severity};

/// Limits the size of a message and of a checkpoint.
const MAX_LISTED_APS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Notification {
    pub alert: Alert,
    pub title: String,
    pub is_acknowledged: bool,
    /// Set if this represents a group of alerts. The evidence is then that of the latest member.
    pub group: Option<GroupSummary>,
    /// Set if the sink closed the alert although the incident may continue.
    pub close_reason: Option<CloseReason>,
    pub is_test: bool,
    /// This and the following fields are set by the `Enricher`, and never stored.
    pub site_name: Option<String>,
    pub console_link: Option<String>,
    /// The victim's ID with its real MAC address.
    pub unmasked_phone: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GroupSummary {
    pub incident_count: usize,
    pub open_count: usize,
    /// The positions at which the most incidents began, most frequent first.
    pub top_position_ids: Vec<CompactString>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloseReason {
    Silenced,
    /// Updates stopped, for example because the engine lost its state.
    Stale,
}

impl Notification {
    pub fn new(mut alert: Alert) -> Self {
        let title = alert.format_title();
        truncate_ap_lists(&mut alert);
        Self {
            alert,
            title,
            is_acknowledged: false,
            group: None,
            close_reason: None,
            is_test: false,
            site_name: None,
            console_link: None,
            unmasked_phone: None,
        }
    }

    pub fn with_state(&self, state: AlertState) -> Self {
        let mut notification = self.clone();
        notification.alert.state = state;
        notification
    }

    /// Removes the phone from the alert and from the title, if it is in `erased_phones`.
    pub fn redact_erased_phone(&mut self, erased_phones: &ErasedPhones) {
        if erased_phones.is_erased(self.alert.phone.as_deref(), self.alert.ts) {
            self.alert.phone = Some("An erased phone".into());
            self.title = self.alert.format_title();
            self.alert.phone = None;
        }
    }

    pub fn is_closed(&self) -> bool {
        self.alert.state == AlertState::Closed
    }

    pub fn severity(&self) -> Severity {
        if self.is_test {
            Severity::Low
        } else if self.group.is_some() {
            Severity::High
        } else {
            self.alert.severity()
        }
    }
}

impl CloseReason {
    /// The value that receivers get.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Silenced => "silenced",
            Self::Stale => "stale",
        }
    }
}

/// Truncates each list of APs in `alert` to [`MAX_LISTED_APS`].
pub fn truncate_ap_lists(alert: &mut Alert) {
    alert.aps.truncate(MAX_LISTED_APS);
    if let Evidence::ApSpoofing(evidence) = &mut alert.evidence {
        evidence.belongs_at.truncate(MAX_LISTED_APS);
    }
}
