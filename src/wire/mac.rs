//! Parses MAC addresses in the notations that vendors use, and finds them inside longer IDs.

use std::cmp::Reverse;
use std::fmt;
use std::ops::Range;
use std::sync::LazyLock;

use compact_str::CompactString;
use itertools::Itertools;
use regex::{Regex, RegexBuilder};

/// The last alternative is the notation without leading zeros that `ether_ntoa` prints.
static MAC_PATTERN: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern("HH(SHH){5}|H{4}(SH{4}){2}|H{6}S?H{6}|HH?(:HH?){5}"));
/// Parts of a UUID match [`MAC_PATTERN`] and must be excluded.
static UUID_PATTERN: LazyLock<Regex> = LazyLock::new(|| compile_pattern("H{8}(-H{4}){3}-H{12}"));
static ESCAPED_COLON_PATTERN: LazyLock<Regex> = LazyLock::new(|| compile_pattern("%3[aA]"));
/// The length of `aa:bb:cc:dd:ee:ff`.
const CANONICAL_LENGTH: usize = 17;
/// How many hex digits of adjacent words may touch an address, like the `ce` of `device`. A longer
/// run of hex digits is treated as a hash.
const MAX_ADJACENT_HEX_DIGITS: usize = 4;

/// Compiles `template`, in which `H` stands for a hex digit and `S` for a separator.
fn compile_pattern(template: &str) -> Regex {
    let pattern = template.replace('H', "[0-9a-fA-F]").replace('S', "[-:._ ]");
    RegexBuilder::new(&pattern).unicode(false).build().expect("the pattern is a valid regex")
}

/// Ranks candidate matches. The lowest penalty is the most likely address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct MatchPenalty {
    has_mixed_separators: bool,
    /// Per side of the match: 1 for an adjacent letter, or 2 for an adjacent hex digit.
    adjacency: usize,
}

/// Scores the match at `range` of `text`. Returns `None` if it is part of a UUID, a hash or a
/// longer decimal number.
fn score_match(text: &str, range: Range<usize>) -> Option<MatchPenalty> {
    let bytes = text.as_bytes();
    let (before, after) = (&bytes[..range.start], &bytes[range.end..]);
    let leading_count = before.iter().rev().take_while(|byte| byte.is_ascii_hexdigit()).count();
    let trailing_count = after.iter().take_while(|byte| byte.is_ascii_hexdigit()).count();
    let digit_run = &bytes[range.start - leading_count..range.end + trailing_count];
    // For example, an IMEI.
    let is_decimal = !digit_run.iter().any(u8::is_ascii_alphabetic);
    let max_adjacent_count = if is_decimal { 0 } else { MAX_ADJACENT_HEX_DIGITS };
    let overlaps = |uuid: regex::Match<'_>| uuid.start() < range.end && range.start < uuid.end();
    if (leading_count + trailing_count > max_adjacent_count && range.len() != CANONICAL_LENGTH)
        || UUID_PATTERN.find_iter(text).any(overlaps)
    {
        return None;
    }
    let mut separators = bytes[range].iter().filter(|byte| !byte.is_ascii_hexdigit());
    let adjacent_bytes = before.last().into_iter().chain(after.first());
    Some(MatchPenalty {
        has_mixed_separators: !separators.all_equal(),
        adjacency: adjacent_bytes.filter(|byte| byte.is_ascii_alphanumeric()).count()
            + usize::from(leading_count > 0)
            + usize::from(trailing_count > 0),
    })
}

/// A 48-bit MAC address. It displays as `aa:bb:cc:dd:ee:ff`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    /// Parses twelve hex digits in either case, ignoring any separators between them.
    pub fn parse(text: &str) -> Option<Self> {
        let mut digits =
            text.bytes().filter(|byte| !matches!(byte, b':' | b'-' | b'.' | b'_' | b' '));
        let mut next_digit = || char::from(digits.next()?).to_digit(16);
        let mut octets = [0; 6];
        for octet in &mut octets {
            *octet = (next_digit()? << 4 | next_digit()?) as u8;
        }
        digits.next().is_none().then_some(Self(octets))
    }

    /// Finds an address inside `id`, and returns it with its byte range.
    ///
    /// Of several matches it prefers the best delimited one, so that `device-aa-bb-cc-dd-ee-ff`
    /// does not match at `ce`. Ties go to the last match, because the trailing octets are the ones
    /// that distinguish phones.
    pub fn find_in(id: &str) -> Option<(Range<usize>, Self)> {
        let count_bytes = |predicate: fn(&u8) -> bool| id.bytes().filter(predicate).count();
        let can_contain_address = || {
            count_bytes(u8::is_ascii_hexdigit) >= 12
                || count_bytes(|byte| matches!(byte, b':' | b'%')) >= 5
        };
        Self::find_suffix(id)
            .or_else(|| can_contain_address().then(|| Self::find_best_match(id))?)
    }

    /// Fast path for the common case, which no other match can outrank: `id` ends with six
    /// delimited octets.
    fn find_suffix(id: &str) -> Option<(Range<usize>, Self)> {
        let (prefix, suffix) = id.split_at_checked(id.len().checked_sub(CANONICAL_LENGTH)?)?;
        let is_separated_by =
            |separator| suffix.bytes().skip(2).step_by(3).all(|byte| byte == separator);
        let is_delimited = !prefix.ends_with(|last: char| last.is_ascii_alphanumeric());
        if !is_delimited || !(is_separated_by(b':') || is_separated_by(b'-')) {
            return None;
        }
        Some((prefix.len()..id.len(), Self::parse(suffix)?))
    }

    fn find_best_match(id: &str) -> Option<(Range<usize>, Self)> {
        let unescaped = ESCAPED_COLON_PATTERN.replace_all(id, ":");
        let candidates = std::iter::successors(MAC_PATTERN.find(&unescaped), |previous| {
            MAC_PATTERN.find_at(&unescaped, previous.start() + 1)
        });
        let (_, best) = candidates
            .filter_map(|candidate| Some((score_match(&unescaped, candidate.range())?, candidate)))
            .min_by_key(|&(penalty, candidate)| (penalty, Reverse(candidate.end())))?;
        let mac = Self::parse(best.as_str()).or_else(|| Self::parse_unpadded(best.as_str()))?;
        let to_id_offset = |unescaped_offset| {
            ESCAPED_COLON_PATTERN.find_iter(id).fold(unescaped_offset, |offset, escape| {
                if escape.start() < offset { offset + escape.len() - 1 } else { offset }
            })
        };
        Some((to_id_offset(best.start())..to_id_offset(best.end()), mac))
    }

    /// Parses colon-separated octets without leading zeros, such as `a:0:1b:2:3:4`.
    fn parse_unpadded(text: &str) -> Option<Self> {
        let octets = text.split(':').map(|octet| u8::from_str_radix(octet, 16).ok());
        octets.collect::<Option<Vec<u8>>>()?.try_into().ok().map(Self)
    }

    /// The `Display` form, without a heap allocation.
    pub fn to_compact_string(self) -> CompactString {
        let mut text = [b':'; CANONICAL_LENGTH];
        for (chunk, octet) in text.chunks_mut(3).zip(self.0) {
            hex::encode_to_slice([octet], &mut chunk[..2]).expect("an octet is two hex digits");
        }
        CompactString::from_utf8(text).expect("hex digits and colons are ASCII")
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.to_compact_string())
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::seq::IndexedRandom;
    use rand_xoshiro::Xoshiro256PlusPlus;

    use super::*;

    #[test]
    fn parse_accepts_common_notations() {
        for text in ["AA:BB:CC:00:11:2F", "aa-bb-cc-00-11-2f", "aabb.cc00.112f", "AaBbCc00112f"] {
            assert_eq!(Mac::parse(text).unwrap().to_string(), "aa:bb:cc:00:11:2f");
        }
    }

    #[test]
    fn parse_rejects_other_text() {
        for text in ["", "WAP001", "aa:bb:cc:00:11", "aa:bb:cc:00:11:2f:00", "aa:bb:cc:00:11:2g"] {
            assert_eq!(Mac::parse(text), None, "{text}");
        }
    }

    #[test]
    fn fast_paths_agree_with_full_search() {
        let fragments = [
            "0a:1b:2c:0d:4e:5f",
            "0a-1b-2c-0d-4e-5f",
            "a:",
            "1b",
            "0a1b",
            ":",
            "-",
            "%3A",
            "x",
            "é",
        ];
        let rng = &mut Xoshiro256PlusPlus::seed_from_u64(1);
        for fragment_count in (1..9).cycle().take(20_000) {
            let id: String = (0..fragment_count).map(|_| *fragments.choose(rng).unwrap()).collect();
            assert_eq!(Mac::find_in(&id), Mac::find_best_match(&id), "{id}");
        }
    }
}
