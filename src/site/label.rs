//! The canonical form of a label (a position ID).

use compact_str::CompactString;

/// Returns the form in which labels are compared. Labels that differ only in case are equal.
///
/// A survey point's name is a label too. Output uses the original spelling, not this form.
pub fn canonicalize_label(label: &str) -> CompactString {
    CompactString::from_str_to_lowercase(label)
}
