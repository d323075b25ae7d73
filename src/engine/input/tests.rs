//! Tests of the assembler on synthetic streams. The RSS of a reading identifies its transmitter.

use itertools::Itertools;
use rand::RngExt;

use super::frame_groups::MAX_TUPLES_PER_SPAN;
use super::*;
use crate::sim::{self, START_MS, SeededRng};

const GRACE_MS: Millis = 2000;
const AP_COUNT: ApIndex = 6;

/// A reading with its arrival time.
type Arrival = (Millis, PendingReading);

/// Each AP receives the transmitters 0 and 1 at least 12 dB apart.
fn get_dbm(transmitter: usize, ap: ApIndex) -> i8 {
    -50 - ap as i8 - if usize::from(ap) % 2 == transmitter { 0 } else { 20 }
}

fn is_pure(tuple: &Tuple) -> bool {
    (0..2).any(|sender| tuple.readings.iter().all(|it| it.dbm == get_dbm(sender, it.ap)))
}

fn build_frame(ts: Millis, transmitter: usize) -> impl Iterator<Item = PendingReading> {
    (0..AP_COUNT).map(move |ap| PendingReading::new(START_MS + ts, ap, get_dbm(transmitter, ap)))
}

/// Closes spans as the timers would, and returns each tuple with the time at which it closed.
fn assemble(arrivals: impl IntoIterator<Item = Arrival>) -> (Vec<(Millis, Tuple)>, usize) {
    let (mut assembler, mut clock_skews) = (Assembler::default(), ClockSkewEstimator::default());
    let (mut tuples, mut dropped_count, mut record_count) = (Vec::new(), 0, 0);
    let arrivals = arrivals.into_iter().sorted_by_key(|&(arrival_ms, _)| arrival_ms);
    for arrival in arrivals.map(Some).chain([None]) {
        while let Some(due_ms) = assembler.compute_deadline(GRACE_MS)
            && arrival.is_none_or(|(arrival_ms, _)| due_ms <= arrival_ms)
        {
            let closed = assembler.close_oldest_span(GRACE_MS).unwrap();
            tuples.extend(closed.into_iter().map(|tuple| (due_ms, tuple)));
        }
        if let Some((_, reading)) = arrival {
            let result = assembler.add_reading(reading, GRACE_MS, None, &mut clock_skews);
            dropped_count += usize::from(result.is_err());
            record_count += 1;
        }
    }
    let counted: u32 = tuples.iter().map(|(_, tuple)| tuple.header.record_count).sum();
    assert_eq!(counted as usize + dropped_count, record_count);
    assert_eq!(clock_skews.count_skewed_aps(), 0);
    (tuples, dropped_count)
}

fn assemble_in_order(readings: impl IntoIterator<Item = PendingReading>) -> Vec<Tuple> {
    let (tuples, dropped_count) = assemble(readings.into_iter().map(|it| (it.ts, it)));
    assert_eq!(dropped_count, 0);
    tuples.into_iter().map(|(_, tuple)| tuple).collect()
}

/// Two minutes of two transmitters, with AP clocks within 300 ms of the true time and 20% loss.
/// Each AP delivers its readings every `batch_ms`.
fn simulate_attack(
    intervals_ms: [Millis; 2],
    burst_ms: &[Millis],
    batch_ms: Millis,
    rng: &mut SeededRng,
) -> Vec<Arrival> {
    let clocks =
        (0..AP_COUNT).map(|_| (rng.random_range(-300..300), rng.random_range(0..batch_ms)));
    let clocks: Vec<(Millis, Millis)> = clocks.collect();
    let mut arrivals = Vec::new();
    for (transmitter, interval_ms) in intervals_ms.into_iter().enumerate() {
        let mut start_ms = rng.random_range(0..interval_ms);
        while start_ms < 120_000 {
            for mut reading in
                burst_ms.iter().flat_map(|ms| build_frame(start_ms + ms, transmitter))
            {
                let (offset_ms, phase_ms) = clocks[usize::from(reading.reading.ap)];
                let arrival_ms = reading.ts + (phase_ms - reading.ts).rem_euclid(batch_ms);
                reading.ts += offset_ms;
                arrivals.extend(rng.random_bool(0.8).then_some((arrival_ms, reading)));
            }
            start_ms += rng.random_range(interval_ms * 2 / 3..interval_ms * 4 / 3);
        }
    }
    arrivals
}

#[test]
fn two_transmitters_stay_apart_despite_clock_offsets_loss_bursts_and_batches() {
    let cases: [([Millis; 2], &[Millis], Millis); 5] = [
        ([2000, 2000], &[0], 1),
        ([1000, 1000], &[0], 1),
        ([1000, 200], &[0], 1),
        ([1000, 200], &[0], GRACE_MS),
        ([3000, 2000], &[0, 20, 110], GRACE_MS),
    ];
    for ((intervals_ms, burst_ms, batch_ms), seed) in cases.into_iter().cartesian_product(0..5) {
        let rng = &mut sim::create_rng(seed, "frames");
        let arrivals = simulate_attack(intervals_ms, burst_ms, batch_ms, rng);
        let (tuples, dropped_count) = assemble(arrivals.clone());
        let tuples = tuples.into_iter().map(|(_, tuple)| tuple).collect_vec();
        let context = format!("{intervals_ms:?} {burst_ms:?} {batch_ms}, seed {seed}");
        let mixed_count = tuples.iter().filter(|tuple| !is_pure(tuple)).count();
        assert!(mixed_count * 100 <= 4 * tuples.len(), "{mixed_count} mixed: {context}");
        let ap_count: usize = tuples.iter().map(|tuple| tuple.readings.len()).sum();
        assert!(ap_count * 10 >= 45 * tuples.len(), "{ap_count}/{}: {context}", tuples.len());
        assert!(dropped_count * 100 <= arrivals.len(), "{dropped_count} dropped: {context}");
        assert!(tuples.is_sorted_by(|a, b| a.header.ts < b.header.ts), "{context}");
        for (previous, next) in tuples.iter().tuple_windows() {
            assert_eq!(previous.header.ends_span, (next.header.span_start_ms == next.header.ts));
        }
    }
}

#[test]
fn span_boundary_cuts_no_frame() {
    for second_frame_ms in (400..1100).step_by(50) {
        let frames = [(-10_000, 0), (-5000, 0), (0, 0), (second_frame_ms, 1)];
        let readings = frames.into_iter().flat_map(|(ts, sender)| build_frame(ts, sender));
        let delay = |it: PendingReading| PendingReading {
            ts: it.ts + 120 * Millis::from(it.reading.ap),
            ..it
        };
        let tuples = assemble_in_order(readings.map(delay));
        assert_eq!(tuples.len(), frames.len(), "{second_frame_ms}");
        assert!(tuples.iter().all(|it| is_pure(it) && it.readings.len() == usize::from(AP_COUNT)));
    }
}

#[test]
fn delays_that_change_between_frames_split_no_frame() {
    let rng = &mut sim::create_rng(1, "delays");
    let mut readings = Vec::new();
    for index in 0..60 {
        // The APs are polled in turn, and occasionally one of them responds late.
        let delay_ms = if index % 6 == 5 { rng.random_range(20..300) } else { 0 };
        let slow_ap = rng.random_range(1..AP_COUNT);
        readings.extend(build_frame(1 + 5000 * index, 0).update(|it| {
            let ap = it.reading.ap;
            it.ts += 10 * Millis::from(ap) + if ap >= slow_ap { delay_ms } else { 0 };
        }));
    }
    let ap_counts = assemble_in_order(readings).iter().map(|it| it.readings.len()).collect_vec();
    assert_eq!(ap_counts, [usize::from(AP_COUNT); 60]);
}

#[test]
fn sequence_number_and_band_separate_simultaneous_frames() {
    let [low, high] = [Band::Ghz2_4, Band::Ghz5].map(Some);
    for labels in [[(Some(7), None), (Some(8), None)], [(None, low), (None, high)]] {
        let readings = labels.into_iter().enumerate().flat_map(|(transmitter, (seq, band))| {
            build_frame(1, transmitter).map(move |it| PendingReading { seq, band, ..it })
        });
        let tuples = assemble_in_order(readings);
        assert_eq!(tuples.iter().map(|it| it.header.ts - START_MS).collect_vec(), [1, 2]);
        assert!(tuples.iter().all(|it| is_pure(it) && it.readings.len() == usize::from(AP_COUNT)));
        let bands = tuples.iter().map(|it| it.header.band).sorted();
        assert!(bands.eq(labels.map(|(_, band)| band)));
    }
}

#[test]
fn copied_sequence_number_joins_no_frames() {
    let readings = (0..20).cartesian_product(0..2).flat_map(|(seq, transmitter)| {
        let frame = build_frame(2000 * Millis::from(seq) + 90 * transmitter as Millis, transmitter);
        let received =
            frame.filter(move |it| (it.reading.ap + seq) % 5 != transmitter as u16 || seq < 3);
        received.map(move |it| PendingReading {
            ts: it.ts + 100 * Millis::from(it.reading.ap),
            seq: Some(seq),
            ..it
        })
    });
    let tuples = assemble_in_order(readings);
    assert_eq!((tuples.len(), tuples.iter().all(is_pure)), (40, true));
}

#[test]
fn frames_with_the_same_signal_at_any_gain_become_one_tuple_per_span() {
    let readings = (0..100).flat_map(|index| {
        build_frame(1 + 100 * index, 0).update(move |it| it.reading.dbm -= (index % 2 * 8) as i8)
    });
    let tuples = assemble_in_order(readings);
    assert_eq!(tuples.len(), 10);
    for Tuple { header, readings, reports } in tuples {
        assert!((header.span_start_ms == header.ts) && header.ends_span && reports.is_empty());
        assert!(readings.iter().all(|it| it.dbm == get_dbm(0, it.ap) - 4));
    }
}

#[test]
fn flood_of_varying_frames_is_bounded_and_does_not_displace_a_distinct_frame() {
    let rng = &mut sim::create_rng(1, "flood");
    let flood = (0..90).flat_map(|index| build_frame(1 + 10 * index, 1));
    let flood = flood.update(|it| it.reading.dbm += rng.random_range(-7..=7));
    let tuples = assemble_in_order(flood.chain(build_frame(506, 0)));
    assert_eq!(tuples.len(), MAX_TUPLES_PER_SPAN);
    let expected = build_frame(0, 0).map(|it| it.reading).collect_vec();
    assert!(tuples.iter().any(|tuple| tuple.readings == expected));
}

#[test]
fn unknown_ap_after_the_span_boundary_starts_no_span() {
    let unknown = PendingReading::new(START_MS + 1010, UNKNOWN_AP, -60);
    let tuples = assemble_in_order(build_frame(1, 0).chain(build_frame(990, 0)).chain([unknown]));
    assert_eq!(tuples.iter().map(|it| it.header.record_count).collect_vec(), [13]);
}

/// Each AP reports the phone's last frame once per `period_ms`, with a timestamp in whole seconds.
fn simulate_periodic_feed(period_ms: Millis, frame_interval_ms: Millis) -> Vec<Arrival> {
    let reports = (0..20).cartesian_product(0..AP_COUNT).map(|(round, ap)| {
        let sent_ms = round * period_ms + Millis::from(ap) * period_ms / Millis::from(AP_COUNT);
        let frame_ms = sent_ms - sent_ms % frame_interval_ms;
        let reading = PendingReading::new(START_MS + frame_ms, ap, get_dbm(0, ap));
        (sent_ms - frame_ms < period_ms).then_some((START_MS + sent_ms, reading))
    });
    reports.flatten().collect()
}

#[test]
fn missing_period_is_inferred_after_the_first_span() {
    for (period_ms, interval_ms) in [(10_000, 1000), (30_000, 1000), (30_000, 5000), (60_000, 5000)]
    {
        let (tuples, dropped_count) = assemble(simulate_periodic_feed(period_ms, interval_ms));
        assert_eq!((tuples.len(), dropped_count), (21, 0), "{period_ms}");
        for (_, tuple) in &tuples[1..] {
            assert_eq!(Millis::from(tuple.header.period_ms), period_ms);
            assert_eq!([tuple.readings.len(), tuple.reports.len()], [usize::from(AP_COUNT); 2]);
            assert!(tuple.reports.is_sorted_by_key(|&(ts, _)| ts));
        }
    }
}

#[test]
fn late_reports_reveal_the_period_to_a_phone_that_rarely_transmits() {
    let (tuples, _) = assemble(simulate_periodic_feed(18_000, 36_000));
    assert_eq!(tuples.len(), 10);
    assert!(tuples[1..].iter().all(|(_, tuple)| tuple.readings.len() == usize::from(AP_COUNT)));
}

#[test]
fn rare_frames_on_a_sniffer_feed_are_not_delayed() {
    for subsecond_ms in [0, 123] {
        let readings = (0..10).flat_map(|index| build_frame(30_000 * index + subsecond_ms, 0));
        let (tuples, _) = assemble(readings.map(|it| (it.ts, it)));
        let delays_ms = tuples.iter().map(|(closed_ms, tuple)| closed_ms - tuple.header.ts);
        assert_eq!(delays_ms.collect_vec(), [3000; 10]);
    }
}

#[test]
fn distant_transmitters_on_a_sniffer_feed_are_no_periodic_feed() {
    let readings = (0..40).flat_map(|index| {
        let frame = build_frame(123 + 2500 * index, 0);
        frame.filter(move |it| Millis::from(it.reading.ap) % 2 == index % 2)
    });
    let periods_ms = assemble_in_order(readings).iter().map(|it| it.header.period_ms).collect_vec();
    assert_eq!(periods_ms, [0; 40]);
}
