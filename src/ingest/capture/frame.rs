//! Extracts the RSS, the band and the 802.11 header fields from a radiotap packet.

use radiotap::field::{Field, Header, Kind};

use crate::ingest::batch::to_valid_dbm;
use crate::wire::{Band, Mac};

/// A bit of the radiotap `Flags` field.
const FLAG_BAD_FCS: u8 = 0x40;

// Bits of a radiotap `present` word.
/// The fields whose sizes the `radiotap` crate does not know.
const PRESENT_UNKNOWN_FIELDS: u32 = 0x1f80_0000;
const PRESENT_NAMESPACE_SWITCH: u32 = 0x6000_0000;
const PRESENT_EXTENSION: u32 = 0x8000_0000;
const PRESENT_ANTENNA_SIGNAL: u32 = 1 << 5;
/// The `radiotap` crate cannot number the fields of more extension words.
const MAX_EXTENSION_WORDS: usize = 7;

// Values in the 802.11 frame control field.
const TYPE_MANAGEMENT: u8 = 0;
const TYPE_DATA: u8 = 2;
const SUBTYPE_PROBE_REQUEST: u8 = 4;
const SUBTYPE_PROBE_RESPONSE: u8 = 5;
const SUBTYPE_BEACON: u8 = 8;
const DS_MASK: u8 = 0b11;
const TO_DS_ONLY: u8 = 0b01;
const FLAG_RETRY: u8 = 0x08;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Frame {
    pub dbm: i8,
    pub band: Option<Band>,
    /// `None` if the frame is corrupt, or of no [`FrameKind`].
    pub header: Option<FrameHeader>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FrameHeader {
    pub kind: FrameKind,
    pub transmitter: Mac,
    /// `None` if the capture truncated it.
    pub seq: Option<u16>,
}

/// The frames whose RSS locates their transmitter. That excludes an AP's data frames, because it
/// adapts their power and beamforming to each client.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameKind {
    /// For example, a probe request.
    PhoneManagement,
    /// A data frame from a phone to its AP.
    PhoneData,
    Beacon(BeaconTiming),
    /// For example, a probe response, or a beacon that the capture truncated. Excludes retries.
    ApManagement,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BeaconTiming {
    /// The transmitter's timing synchronization function (TSF) timer.
    pub timer_us: u64,
    /// The beacon interval, in time units of 1,024 microseconds.
    pub interval_tu: u16,
}

struct RadiotapPacket<'a> {
    flags: u8,
    dbm: i8,
    band: Option<Band>,
    ieee80211_frame: &'a [u8],
}

/// Returns `None` if `packet` has no usable RSS.
pub fn parse_frame(packet: &[u8]) -> Option<Frame> {
    let RadiotapPacket { flags, dbm, band, ieee80211_frame } = parse_radiotap(packet)?;
    let header = parse_header(ieee80211_frame).filter(|_| flags & FLAG_BAD_FCS == 0);
    Some(Frame { dbm, band, header })
}

fn read_u16(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// Returns `None` if the header has no usable RSS.
///
/// Only the field layout comes from the `radiotap` crate. Its `Radiotap::parse` keeps the last
/// antenna's signal, although Linux writes the combined one first, and it panics on an oversized
/// vendor field.
fn parse_radiotap(packet: &[u8]) -> Option<RadiotapPacket<'_>> {
    if !is_layout_supported(packet) {
        return None;
    }
    let header = Header::from_bytes(packet).ok()?;
    let (fields, ieee80211_frame) = packet.split_at(header.length);
    let mut offset = header.size;
    let mut flags = 0;
    let mut band = None;
    for kind in header.present {
        offset = offset.next_multiple_of(kind.align() as usize);
        match kind {
            Kind::Flags => flags = *fields.get(offset)?,
            Kind::Channel => band = Band::from_mhz(read_u16(fields, offset)?),
            Kind::AntennaSignal => {
                let dbm = to_valid_dbm(fields.get(offset)?.cast_signed().into())?;
                return Some(RadiotapPacket { flags, dbm, band, ieee80211_frame });
            }
            Kind::VendorNamespace(_) => return None,
            _ => {}
        }
        offset += kind.size();
    }
    None
}

/// Whether the `radiotap` crate can number the fields, and knows the size of each field before the
/// first antenna signal.
fn is_layout_supported(packet: &[u8]) -> bool {
    let (present_words, _) = packet.get(4..).unwrap_or_default().as_chunks();
    let mut extension_count = 0;
    let mut has_signal = false;
    for word in present_words.iter().copied().map(u32::from_le_bytes) {
        has_signal |= word & PRESENT_ANTENNA_SIGNAL != 0;
        extension_count += usize::from(word & PRESENT_NAMESPACE_SWITCH == 0);
        let has_unknown_field = !has_signal && word & PRESENT_UNKNOWN_FIELDS != 0;
        if extension_count > MAX_EXTENSION_WORDS || has_unknown_field {
            return false;
        }
        if word & PRESENT_EXTENSION == 0 {
            return true;
        }
    }
    false
}

/// Returns `None` if the 802.11 `frame` is of no [`FrameKind`].
fn parse_header(frame: &[u8]) -> Option<FrameHeader> {
    let &[control, flags] = frame.first_chunk()?;
    let version = control & 0b11;
    let frame_type = control >> 2 & 0b11;
    let subtype = control >> 4;
    let transmitter = Mac(*frame.get(10..)?.first_chunk()?);
    let is_from_ap = match subtype {
        SUBTYPE_PROBE_REQUEST => false,
        SUBTYPE_PROBE_RESPONSE | SUBTYPE_BEACON => true,
        _ => frame.get(16..22).is_none_or(|bssid| bssid == transmitter.0),
    };
    let kind = match (version, frame_type) {
        (0, TYPE_MANAGEMENT) if !is_from_ap => FrameKind::PhoneManagement,
        (0, TYPE_MANAGEMENT) if subtype == SUBTYPE_BEACON => {
            parse_beacon_timing(frame).map_or(FrameKind::ApManagement, FrameKind::Beacon)
        }
        (0, TYPE_MANAGEMENT) if flags & FLAG_RETRY == 0 => FrameKind::ApManagement,
        (0, TYPE_DATA) if flags & DS_MASK == TO_DS_ONLY => FrameKind::PhoneData,
        _ => return None,
    };
    // The low four bits of the sequence control field are the fragment number.
    let seq = read_u16(frame, 22).map(|sequence_control| sequence_control >> 4);
    Some(FrameHeader { kind, transmitter, seq })
}

/// Parses the first two fields after the 24-byte header of a beacon.
fn parse_beacon_timing(frame: &[u8]) -> Option<BeaconTiming> {
    let timer_us = u64::from_le_bytes(*frame.get(24..)?.first_chunk()?);
    Some(BeaconTiming { timer_us, interval_tu: read_u16(frame, 32)? })
}
