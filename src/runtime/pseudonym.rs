//! Replaces phones' MAC addresses with pseudonyms, which are reversible only with the key.

use sha2::{Digest, Sha256};

use super::Secret;
use crate::wire::{Mac, Record, RecordError};

/// A pseudonym contains no hex digit, so it is never mistaken for an address and replaced again.
const PREFIX: &str = "ph-";
const ALPHABET: &[u8; 16] = b"ghjkmnpqrstuvwxz";
const LETTER_COUNT: usize = 16;
const ROUND_COUNT: u8 = 8;

/// Holds a SHA-256 state that has absorbed the key.
pub struct Pseudonymizer(Sha256);

impl Pseudonymizer {
    pub fn new(key: &Secret) -> Self {
        Self(Sha256::new_with_prefix(key.0))
    }

    /// Identifies the key without revealing it.
    pub fn key_fingerprint(&self) -> String {
        hex::encode(&self.0.clone().chain_update("fingerprint").finalize()[..8])
    }

    /// Parses and pseudonymizes a record. `run` decodes every record here, so that no later stage
    /// sees a phone's MAC address.
    pub fn decode_record<'a>(&self, json: &'a [u8]) -> Result<Record<'a>, RecordError> {
        let mut record = Record::parse(json)?;
        if let Some(id) = record.phone().and_then(|id| self.pseudonymize_text(id)) {
            record.set_phone(id)?;
        }
        Ok(record)
    }

    /// Returns `id` with each MAC address replaced, or `None` if it contains none.
    pub fn pseudonymize_text(&self, id: &str) -> Option<String> {
        let (range, Mac([a, b, c, d, e, f])) = Mac::find_in(id)?;
        let mut masked = String::with_capacity(id.len() + 8);
        let append_masked = |text: &str, output: &mut String| {
            output.push_str(self.pseudonymize_text(text).as_deref().unwrap_or(text))
        };
        append_masked(&id[..range.start], &mut masked);
        masked.push_str(PREFIX);
        let ciphertext =
            self.permute_block(u64::from_be_bytes([0, 0, a, b, c, d, e, f]), 0..ROUND_COUNT);
        let letter = |index: usize| char::from(ALPHABET[(ciphertext >> (4 * index)) as usize & 15]);
        masked.extend((0..LETTER_COUNT).rev().map(letter));
        append_masked(&id[range.end..], &mut masked);
        Some(masked)
    }

    /// Returns `id` with each of this key's pseudonyms decrypted, or `None` if it contains none.
    pub fn unmask_text(&self, id: &str) -> Option<String> {
        let (index, mac) = id.match_indices(PREFIX).find_map(|(index, _)| {
            Some((index, self.decrypt_address(&id[index + PREFIX.len()..])?))
        })?;
        let rest = &id[index + PREFIX.len() + LETTER_COUNT..];
        Some(format!("{}{mac}{}", &id[..index], self.unmask_text(rest).as_deref().unwrap_or(rest)))
    }

    /// A real pseudonym decrypts to 16 zero bits and an address. Other text gives `None`.
    fn decrypt_address(&self, letters: &str) -> Option<Mac> {
        let ciphertext =
            letters.as_bytes().get(..LETTER_COUNT)?.iter().try_fold(0, |ciphertext, letter| {
                Some(ciphertext << 4 | ALPHABET.iter().position(|known| known == letter)? as u64)
            })?;
        let [0, 0, octets @ ..] =
            self.permute_block(ciphertext, (0..ROUND_COUNT).rev()).to_be_bytes()
        else {
            return None;
        };
        Some(Mac(octets))
    }

    /// A Feistel network. The same `rounds` in reverse order invert it.
    fn permute_block(&self, block: u64, rounds: impl Iterator<Item = u8>) -> u64 {
        let (left, right) = rounds.fold(((block >> 32) as u32, block as u32), |halves, round| {
            (halves.1, halves.0 ^ self.apply_round_function(round, halves.1))
        });
        u64::from(right) << 32 | u64::from(left)
    }

    /// The input has a fixed length, so a keyed hash is as secure as an HMAC, at half the cost.
    fn apply_round_function(&self, round: u8, half: u32) -> u32 {
        let [a, b, c, d] = half.to_be_bytes();
        let digest = self.0.clone().chain_update([round, a, b, c, d]).finalize();
        u32::from_be_bytes(*digest.first_chunk().expect("32 bytes"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_pseudonymizer(byte: u8) -> Pseudonymizer {
        Pseudonymizer::new(&Secret([byte; 32]))
    }

    #[test]
    fn every_spelling_in_any_id_gets_one_pseudonym() {
        let pseudonyms = create_pseudonymizer(1);
        let pseudonym = pseudonyms.pseudonymize_text("0a:1b:2c:0d:4e:5f").unwrap();
        assert_eq!(pseudonyms.pseudonymize_text(&pseudonym), None);
        for mac in [
            "0A:1B:2C:0D:4E:5F",
            "0a-1b-2c-0d-4e-5f",
            "0a_1b_2c_0d_4e_5f",
            "0a 1b 2c 0d 4e 5f",
            "0a1b.2c0d.4e5f",
            "0a1b-2c0d-4e5f",
            "0a1b2c-0d4e5f",
            "0A1B2C0D4E5F",
            "a:1b:2c:d:4e:5f",
            "0a%3A1b%3A2c%3a0d%3A4e%3A5f",
        ] {
            for id in ["@", "wifi-@", "device-@-dev", "mac:@", "wifi@", "é@é", "@/@", "x_@_2"] {
                let masked = pseudonyms.pseudonymize_text(&id.replace('@', mac));
                assert_eq!(masked, Some(id.replace('@', &pseudonym)), "{id} with {mac}");
            }
        }
        assert_eq!(
            pseudonyms.pseudonymize_text("mac0a:1b:2c:0d:4e:5f"),
            Some(format!("mac{pseudonym}"))
        );
    }

    #[test]
    fn an_address_is_found_next_to_other_hex_digits() {
        let pseudonyms = create_pseudonymizer(1);
        let pseudonym = pseudonyms.pseudonymize_text("a4c3f085ac02").unwrap();
        for mac in
            ["a4c3f085ac02", "a4c3.f085.ac02", "a4:c3:f0:85:ac:02", "a4%3Ac3%3Af0%3A85%3Aac%3A02"]
        {
            for id in [
                "mac@", "device@", "id@", "phone@", "cafe@", "cafe-@", "01:@", "01%3A@", "@-01",
                "@dev", "@:@",
            ] {
                let masked = pseudonyms.pseudonymize_text(&id.replace('@', mac));
                assert_eq!(masked, Some(id.replace('@', &pseudonym)), "{id} with {mac}");
            }
        }
    }

    #[test]
    fn other_ids_pass_unchanged() {
        let (uuid, hash) =
            ("550e8400-e29b-41d4-a716-446655440000", "0123456789abcdef0123456789abcdef");
        let tagged = format!("dead-beef-{uuid}");
        for id in ["p1", "visitor-17", "0a:1b:2c:0d:4e", "356938035643809", uuid, &tagged, hash] {
            assert_eq!(create_pseudonymizer(1).pseudonymize_text(id), None, "{id}");
        }
    }

    #[test]
    fn only_the_same_key_unmasks_a_pseudonym() {
        let rng = &mut crate::sim::create_rng(1, "addresses");
        let mut false_match_count = 0;
        for _ in 0..1000 {
            let [first, second] = [(); 2].map(|()| Mac(rand::RngExt::random(rng)));
            let id = format!("ph-wifi-{first}/é{second}");
            let masked = create_pseudonymizer(1).pseudonymize_text(&id).unwrap();
            assert_eq!(create_pseudonymizer(1).unmask_text(&masked), Some(id));
            false_match_count +=
                usize::from(create_pseudonymizer(2).unmask_text(&masked).is_some());
        }
        assert!(false_match_count <= 1);
        for id in ["p1", "ph-", "ph-ggggggggggggggé", "ph-gggggggggggggggg"] {
            assert_eq!(create_pseudonymizer(1).unmask_text(id), None, "{id}");
        }
    }

    /// History and other systems store pseudonyms, so an upgrade must not change them.
    #[test]
    fn pseudonyms_are_stable_across_releases() {
        assert_eq!(
            create_pseudonymizer(1).pseudonymize_text("0a:1b:2c:0d:4e:5f").unwrap(),
            "ph-uhszvmhprjtptpph"
        );
    }

    #[test]
    fn another_key_gives_other_pseudonyms() {
        assert_ne!(
            create_pseudonymizer(1).pseudonymize_text("0a1b2c0d4e5f"),
            create_pseudonymizer(2).pseudonymize_text("0a1b2c0d4e5f")
        );
        assert_ne!(
            create_pseudonymizer(1).key_fingerprint(),
            create_pseudonymizer(2).key_fingerprint()
        );
    }
}
