//! Reads a pcap or pcapng stream incrementally: each packet is returned as soon as it is complete.
//!
//! The readers of `pcap_parser` need a whole header in one read, which a pipe does not guarantee,
//! so only its block parsers are used.

use std::io::{ErrorKind, Read};

use anyhow::{Context, Result, bail, ensure};
use pcap_parser::nom::{self, IResult, Parser};
use pcap_parser::traits::PcapNGPacketBlock;
use pcap_parser::{
    Block, InterfaceDescriptionBlock, Linktype, PcapBlockOwned, PcapError, parse_block_be,
    parse_block_le, parse_pcap_frame, parse_pcap_frame_be, parse_pcap_frame_modified,
    parse_pcap_header,
};

use crate::wire::{Millis, limits};

const READ_CHUNK_BYTES: usize = 64 << 10;
const MAX_BLOCK_BYTES: usize = 16 << 20;
/// The size of a pcapng block's type and its two length fields.
const MIN_PCAPNG_BLOCK_BYTES: u32 = 12;
const MAX_INTERFACES: usize = 1 << 16;
const LINKTYPE_RADIOTAP: i32 = 127;
const PCAPNG_SECTION_MAGIC: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];

type ParseResult<'a, T = PcapBlockOwned<'a>> = IResult<&'a [u8], T, PcapError<&'a [u8]>>;

pub struct PacketReader<R> {
    input: R,
    buffer: ReadBuffer,
    section: Section,
    packet_count: u64,
}

/// `bytes[start..end]` is read but not yet parsed.
#[derive(Default)]
struct ReadBuffer {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
}

/// The current pcapng section. A pcap file is one section with one interface.
#[derive(Default)]
struct Section {
    format: FileFormat,
    interfaces: Vec<Interface>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum FileFormat {
    #[default]
    Unknown,
    Pcap {
        is_big_endian: bool,
        is_modified: bool,
    },
    Pcapng {
        is_big_endian: bool,
    },
}

struct Interface {
    link_type: Linktype,
    ticks_per_second: u64,
    offset_s: i64,
}

/// A packet whose time is `seconds` plus `ticks` of its interface's resolution.
struct RawPacket<'a> {
    interface_index: usize,
    seconds: u32,
    ticks: u64,
    data: &'a [u8],
}

impl<R: Read> PacketReader<R> {
    pub fn new(input: R) -> Self {
        Self { input, buffer: ReadBuffer::default(), section: Section::default(), packet_count: 0 }
    }

    /// Returns the next radiotap packet's timestamp and the result of `parse` on its bytes, or
    /// `None` at the end of the stream.
    pub fn read_packet<T>(&mut self, parse: impl Fn(&[u8]) -> T) -> Result<Option<(Millis, T)>> {
        loop {
            let ReadBuffer { bytes, start, end } = &mut self.buffer;
            let block = match self.section.format.parse_block(&bytes[*start..*end]) {
                Ok((rest, block)) => {
                    *start = *end - rest.len();
                    block
                }
                Err(nom::Err::Incomplete(_)) if *end - *start < MAX_BLOCK_BYTES => {
                    if self.buffer.fill_from(&mut self.input)? {
                        continue;
                    }
                    return self.check_end_of_stream().map(|()| None);
                }
                Err(_) if self.section.format == FileFormat::Unknown => {
                    bail!("the capture is neither pcap nor pcapng")
                }
                Err(_) => bail!("the capture is corrupt after {} packets", self.packet_count),
            };
            let Some(packet) = RawPacket::from_block(&block) else {
                self.section.apply_metadata_block(&block)?;
                continue;
            };
            self.packet_count += 1;
            let describe_error =
                || format!("packet {} has an invalid interface or timestamp", self.packet_count);
            let interfaces = &self.section.interfaces;
            let interface = interfaces.get(packet.interface_index).with_context(describe_error)?;
            if interface.is_radiotap() {
                let ts = interface.compute_timestamp(&packet).with_context(describe_error)?;
                return Ok(Some((ts, parse(packet.data))));
            }
            ensure!(
                interfaces.iter().any(Interface::is_radiotap),
                "the link type is {}, not radiotap ({LINKTYPE_RADIOTAP}); capture in monitor mode",
                interface.link_type.0
            );
        }
    }

    fn check_end_of_stream(&self) -> Result<()> {
        let has_partial_block = self.buffer.start < self.buffer.end;
        ensure!(!has_partial_block, "the capture is truncated after {} packets", self.packet_count);
        ensure!(self.section.format != FileFormat::Unknown, "the capture is empty");
        Ok(())
    }
}

impl ReadBuffer {
    /// Reads from `input` once. Returns `false` at the end of the stream.
    fn fill_from(&mut self, input: &mut impl Read) -> Result<bool> {
        if self.start > 0 {
            self.bytes.copy_within(self.start..self.end, 0);
            self.end -= self.start;
            self.start = 0;
        }
        self.bytes.resize(self.bytes.len().max(self.end + READ_CHUNK_BYTES), 0);
        let byte_count = match input.read(&mut self.bytes[self.end..]) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(true),
            result => result?,
        };
        self.end += byte_count;
        Ok(byte_count > 0)
    }
}

impl Section {
    /// Applies a header or an interface description to the packets that follow it.
    fn apply_metadata_block(&mut self, block: &PcapBlockOwned<'_>) -> Result<()> {
        match block {
            PcapBlockOwned::LegacyHeader(header) => {
                self.format = FileFormat::Pcap {
                    is_big_endian: header.is_bigendian(),
                    is_modified: header.is_modified_format(),
                };
                let decimal_digits = if header.is_nanosecond_precision() { 9 } else { 6 };
                self.interfaces.push(Interface {
                    link_type: header.network,
                    ticks_per_second: 10_u64.pow(decimal_digits),
                    offset_s: 0,
                });
            }
            PcapBlockOwned::NG(Block::SectionHeader(header)) => {
                self.format = FileFormat::Pcapng { is_big_endian: header.big_endian() };
                self.interfaces.clear();
            }
            PcapBlockOwned::NG(Block::InterfaceDescription(description)) => {
                ensure!(
                    self.interfaces.len() < MAX_INTERFACES,
                    "the capture has more than {MAX_INTERFACES} interfaces"
                );
                let is_big_endian = self.format == FileFormat::Pcapng { is_big_endian: true };
                self.interfaces.push(Interface::from_description(description, is_big_endian)?);
            }
            PcapBlockOwned::NG(Block::SimplePacket(_)) => {
                bail!("the capture uses simple packet blocks, which have no timestamps")
            }
            _ => {}
        }
        Ok(())
    }
}

impl FileFormat {
    fn parse_block(self, bytes: &[u8]) -> ParseResult<'_> {
        match self {
            // The magic number that distinguishes the formats is incomplete.
            Self::Unknown if bytes.len() < PCAPNG_SECTION_MAGIC.len() => {
                Err(nom::Err::Incomplete(nom::Needed::Unknown))
            }
            Self::Unknown if bytes.starts_with(&PCAPNG_SECTION_MAGIC) => {
                parse_with(parse_block_le, bytes)
            }
            Self::Unknown => parse_with(parse_pcap_header, bytes),
            Self::Pcap { is_modified: true, .. } => parse_with(parse_pcap_frame_modified, bytes),
            Self::Pcap { is_big_endian: true, .. } => parse_with(parse_pcap_frame_be, bytes),
            Self::Pcap { .. } => parse_with(parse_pcap_frame, bytes),
            // For one block type, `pcap_parser` would compute a negative length.
            Self::Pcapng { is_big_endian } if is_block_length_too_small(bytes, is_big_endian) => {
                Err(nom::Err::Error(PcapError::HeaderNotRecognized))
            }
            Self::Pcapng { is_big_endian: true } => parse_with(parse_block_be, bytes),
            Self::Pcapng { .. } => parse_with(parse_block_le, bytes),
        }
    }
}

fn is_block_length_too_small(block: &[u8], is_big_endian: bool) -> bool {
    let decode_u32 = if is_big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
    let (words, _) = block.as_chunks();
    words.get(1).is_some_and(|&length| decode_u32(length) < MIN_PCAPNG_BLOCK_BYTES)
}

/// Runs `parser`, and converts its output to the common block type.
fn parse_with<'a, T: Into<PcapBlockOwned<'a>>>(
    parser: impl Fn(&'a [u8]) -> ParseResult<'a, T>,
    bytes: &'a [u8],
) -> ParseResult<'a> {
    parser.map(Into::into).parse(bytes)
}

impl Interface {
    /// Decodes the time options here, because `pcap_parser` rejects a power-of-two resolution and
    /// always reads the offset as little-endian.
    fn from_description(
        block: &InterfaceDescriptionBlock<'_>,
        is_big_endian: bool,
    ) -> Result<Self> {
        let base: u64 = if block.if_tsresol < 0x80 { 10 } else { 2 };
        let ticks_per_second = base.checked_pow((block.if_tsresol & 0x7f).into());
        Ok(Self {
            link_type: block.linktype,
            ticks_per_second: ticks_per_second.with_context(|| {
                format!("unsupported timestamp resolution (if_tsresol {:#04x})", block.if_tsresol)
            })?,
            offset_s: if is_big_endian {
                block.if_tsoffset.swap_bytes()
            } else {
                block.if_tsoffset
            },
        })
    }

    fn is_radiotap(&self) -> bool {
        // In a pcap file, the upper 16 bits encode the FCS length.
        self.link_type.0 & 0xffff == LINKTYPE_RADIOTAP
    }

    /// Returns `None` if the timestamp is outside `limits::TS_RANGE`.
    fn compute_timestamp(&self, packet: &RawPacket<'_>) -> Option<Millis> {
        let seconds = i128::from(packet.seconds) + i128::from(self.offset_s);
        let ticks_ms = i128::from(packet.ticks) * 1000 / i128::from(self.ticks_per_second);
        (seconds * 1000 + ticks_ms).try_into().ok().filter(|ts| limits::TS_RANGE.contains(ts))
    }
}

impl<'a> RawPacket<'a> {
    /// Returns `None` if `block` is not a packet with a timestamp.
    fn from_block(block: &'a PcapBlockOwned<'_>) -> Option<Self> {
        match block {
            PcapBlockOwned::Legacy(packet) => Some(Self {
                interface_index: 0,
                seconds: packet.ts_sec,
                ticks: packet.ts_usec.into(),
                data: packet.data,
            }),
            PcapBlockOwned::NG(Block::EnhancedPacket(packet)) => Some(Self {
                interface_index: packet.if_id as usize,
                seconds: 0,
                ticks: u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low),
                data: packet.packet_data(),
            }),
            _ => None,
        }
    }
}
