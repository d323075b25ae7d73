//! The metrics of the `clean` and `pair` scenarios.

use itertools::Itertools;

use super::{ATTACK_SAMPLE_INTERVAL_MS, Metric, Sample, Scorer};
use crate::eval::SentScan;
use crate::sim::{ReportingMode, START_MS};
use crate::site::Scan;
use crate::stats::{mean, median, percent_true};
use crate::wire::Millis;

/// A periodic feed is scored after this many periods, when every AP has reported.
const WARM_UP_PERIOD_COUNT: Millis = 2;
/// An alert may precede the first fake by this much, because a periodic feed rounds timestamps down.
/// An earlier one is a false alert, and its attack counts as not alerted.
const MAX_ALERT_LEAD_MS: Millis = 1000;

impl<'a> Scorer<'a> {
    /// Takes one sample per frame, at the latest timestamp that an AP can give it.
    pub(super) fn score_clean_recordings(
        &self,
        feed: ReportingMode,
    ) -> (Vec<Sample<'a>>, Vec<Metric>) {
        let phones = &self.stream.phones;
        let start_ms = START_MS + WARM_UP_PERIOD_COUNT * feed.get_period_ms();
        let delay_ms = Millis::from(self.stream.max_clock_offset_ms);
        let samples = (phones.iter().flatten())
            .filter(|sent| sent.scan.ts_or_zero() >= start_ms)
            .map(|sent| self.take_sample(&sent.scan, sent.scan.ts_or_zero() + delay_ms))
            .collect_vec();
        let metrics = vec![
            ("phones", Some(phones.len() as f32)),
            ("mean_m", mean(samples.iter().filter_map(Sample::compute_error_m))),
            ("floor", percent_true(samples.iter().map(Sample::is_on_correct_floor))),
            ("ok", percent_true(samples.iter().map(Sample::is_status_ok))),
            ("within_radius", percent_true(samples.iter().filter_map(Sample::is_within_radius))),
            ("false_alerts", percent_true(phones.iter().map(|phone| self.has_alert(phone)))),
        ];
        (samples, metrics)
    }

    pub(super) fn score_pairs(&self) -> (Vec<Sample<'a>>, Vec<Metric>) {
        let phones = &self.stream.phones;
        let (samples, attackers): (Vec<_>, Vec<_>) =
            phones.iter().flat_map(|phone| self.sample_attack(phone)).unzip();
        let outcomes = (samples.iter().zip(attackers))
            .map(|(sample, attacker)| is_nearer_to_victim(sample, attacker))
            .collect_vec();
        let compute_share =
            |expected| percent_true(outcomes.iter().map(|&outcome| outcome == Some(expected)));
        let delays_s = phones.iter().map(|phone| self.compute_alert_delay_s(phone)).collect_vec();
        let metrics = vec![
            ("pairs", Some(phones.len() as f32)),
            ("alerted", percent_true(delays_s.iter().map(Option::is_some))),
            ("delay_s", median(delays_s.into_iter().flatten())),
            ("ok_and_right", compute_share(true)),
            ("hijacked", compute_share(false)),
            ("mean_m", mean(samples.iter().filter_map(Sample::compute_error_m))),
        ];
        (samples, metrics)
    }

    /// Samples from the first fake to the victim's last frame. The truth is the victim's latest
    /// frame, and each sample comes with the attacker's latest frame.
    fn sample_attack(&self, phone: &'a [SentScan]) -> Vec<(Sample<'a>, &'a Scan)> {
        let (fakes, genuine): (Vec<_>, Vec<_>) = phone.iter().partition(|sent| sent.is_fake);
        let find_latest = |frames: &[&'a SentScan], ts| {
            &frames[frames.partition_point(|sent| sent.scan.ts_or_zero() <= ts) - 1].scan
        };
        (fakes[0].scan.ts_or_zero()..genuine[genuine.len() - 1].scan.ts_or_zero())
            .step_by(ATTACK_SAMPLE_INTERVAL_MS)
            .map(|ts| (self.take_sample(find_latest(&genuine, ts), ts), find_latest(&fakes, ts)))
            .collect()
    }

    fn compute_alert_delay_s(&self, phone: &[SentScan]) -> Option<f32> {
        let first_fake = &phone.iter().find(|sent| sent.is_fake)?.scan;
        let alert_ms = self.predictions.find_first_alert_ms(&first_fake.phone)?;
        let delay_ms = alert_ms - first_fake.ts_or_zero();
        (delay_ms >= -MAX_ALERT_LEAD_MS).then_some(delay_ms as f32 / 1000.0)
    }
}

/// `None` unless the position has coordinates and the status `ok`.
fn is_nearer_to_victim(sample: &Sample<'_>, attacker: &Scan) -> Option<bool> {
    let attacker_distance_m = Sample { truth: attacker, ..*sample }.compute_distance_m()?;
    sample.is_status_ok().then_some(sample.compute_distance_m()? <= attacker_distance_m)
}
