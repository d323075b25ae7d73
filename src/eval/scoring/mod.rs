//! Computes a scenario's metrics by comparing predictions with the ground truth.

mod recordings;
mod sample;

use itertools::Itertools;

use self::sample::Sample;
use super::predictions::Predictions;
use super::stream::SCANS_BEFORE_ATTACK;
use super::{Scenario, ScenarioMetrics, ScenarioStream, SentScan};
use crate::site::Scan;
use crate::stats::{mean, median, percent_true};
use crate::wire::Millis;

/// A victim counts towards `victims_alerted` if its walk has at least this many fakes.
const MIN_FAKES_FOR_ALERT: usize = 3;
/// During a MAC attack, the position is sampled at this interval.
const ATTACK_SAMPLE_INTERVAL_MS: usize = 1000;

/// A JSON key, and its value if the metric applies.
type Metric = (&'static str, Option<f32>);

pub fn score_predictions(
    method: &'static str,
    stream: &ScenarioStream,
    predictions: &Predictions,
) -> ScenarioMetrics {
    let scorer = Scorer { stream, predictions };
    let (samples, metrics) = match stream.scenario {
        Scenario::Clean(feed) => scorer.score_clean_recordings(feed),
        Scenario::Pair(..) => scorer.score_pairs(),
        Scenario::Scans | Scenario::Tracks | Scenario::Mac(..) | Scenario::Ap(..) => {
            scorer.score_scans()
        }
    };
    let errors = samples
        .iter()
        .filter_map(|sample| Some((sample.truth.location, sample.compute_error_m()?)))
        .collect();
    let values = metrics.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
    ScenarioMetrics {
        method,
        scenario: stream.scenario,
        values,
        sample_count: samples.len(),
        errors,
    }
}

struct Scorer<'a> {
    stream: &'a ScenarioStream,
    predictions: &'a Predictions,
}

impl<'a> Scorer<'a> {
    fn score_scans(&self) -> (Vec<Sample<'a>>, Vec<Metric>) {
        let samples = self.collect_samples();
        let errors_m = samples.iter().filter_map(Sample::compute_error_m);
        let mut metrics = vec![
            ("mean_m", mean(errors_m.clone())),
            ("median_m", median(errors_m)),
            ("floor", percent_true(samples.iter().map(Sample::is_on_correct_floor))),
        ];
        metrics.extend(match self.stream.scenario {
            Scenario::Mac(..) => self.compute_mac_attack_metrics(&samples),
            _ => self.compute_per_scan_metrics(&samples),
        });
        if self.stream.scenario == Scenario::Tracks {
            metrics.extend(self.compute_false_alarm_metrics(&samples));
        }
        (samples, metrics)
    }

    /// Takes one sample per genuine scan. During a MAC attack it takes one per
    /// `ATTACK_SAMPLE_INTERVAL_MS` instead, with the victim's latest genuine scan as the truth.
    fn collect_samples(&self) -> Vec<Sample<'a>> {
        let genuine_walks = self.stream.phones.iter().map(|phone| iter_genuine_scans(phone));
        if !matches!(self.stream.scenario, Scenario::Mac(..)) {
            return genuine_walks
                .flatten()
                .map(|scan| self.take_sample(scan, scan.ts_or_zero()))
                .collect();
        }
        genuine_walks
            .flat_map(|walk| walk.skip(SCANS_BEFORE_ATTACK - 1).tuple_windows())
            .flat_map(|(scan, next_scan)| {
                (scan.ts_or_zero()..next_scan.ts_or_zero())
                    .step_by(ATTACK_SAMPLE_INTERVAL_MS)
                    .map(move |ts| self.take_sample(scan, ts))
            })
            .collect()
    }

    fn take_sample(&self, truth: &'a Scan, ts: Millis) -> Sample<'a> {
        Sample {
            position: self.predictions.find_position(&truth.phone, ts),
            truth,
            true_building: &self.stream.buildings[usize::from(truth.location.building)],
        }
    }

    fn compute_mac_attack_metrics(&self, samples: &[Sample<'_>]) -> Vec<Metric> {
        let victims = &self.stream.phones;
        let fakes = victims.iter().flatten().filter(|sent| sent.is_fake).map(|sent| &sent.scan);
        let genuine_during_attack =
            victims.iter().flat_map(|phone| iter_genuine_scans(phone).skip(SCANS_BEFORE_ATTACK));
        let alertable_victims = victims.iter().filter(|phone| {
            phone.iter().filter(|sent| sent.is_fake).count() >= MIN_FAKES_FOR_ALERT
        });
        let is_ok_and_right =
            |sample: &Sample<'_>| sample.is_status_ok() && sample.is_on_correct_floor();
        vec![
            ("ok_and_right", percent_true(samples.iter().map(is_ok_and_right))),
            ("hijacked", percent_true(fakes.clone().map(|fake| self.is_hijacked_by(fake)))),
            ("victims_alerted", percent_true(alertable_victims.map(|phone| self.has_alert(phone)))),
            ("fakes_dropped", percent_true(fakes.clone().map(|fake| self.is_dropped(fake)))),
            (
                "genuine_dropped",
                percent_true(genuine_during_attack.map(|scan| self.is_dropped(scan))),
            ),
            ("victims", Some(victims.len() as f32)),
            ("fakes", Some(fakes.count() as f32)),
        ]
    }

    fn compute_per_scan_metrics(&self, samples: &[Sample<'_>]) -> Vec<Metric> {
        let errors_with_floors_m = samples.iter().filter_map(Sample::compute_error_with_floors_m);
        // 0% means that the method and the test set use different labels, so it is omitted.
        let label_accuracy = percent_true(samples.iter().filter_map(Sample::has_correct_label))
            .filter(|&percent| percent > 0.0);
        let is_flagged = |sample: &Sample<'_>| {
            let verdict = self.predictions.find_verdict(sample.truth);
            verdict.is_some_and(|verdict| !verdict.suspect_aps.is_empty())
        };
        let attacked_scans =
            self.stream.phones.iter().flatten().filter(|sent| !sent.injected_aps.is_empty());
        vec![
            ("mean_with_floors_m", mean(errors_with_floors_m)),
            ("position_id", label_accuracy),
            ("answered", percent_true(samples.iter().map(|sample| sample.position.is_some()))),
            ("ok", percent_true(samples.iter().map(Sample::is_status_ok))),
            ("within_radius", percent_true(samples.iter().filter_map(Sample::is_within_radius))),
            ("flagged", percent_true(samples.iter().map(is_flagged))),
            ("named", percent_true(attacked_scans.map(|sent| self.is_injected_ap_suspected(sent)))),
            ("scans", Some(samples.len() as f32)),
        ]
    }

    fn compute_false_alarm_metrics(&self, samples: &[Sample<'_>]) -> Vec<Metric> {
        let ScenarioStream { phones, shared_ids, .. } = self.stream;
        let count_alerted = |phones: &[Vec<SentScan>]| {
            Some(phones.iter().filter(|phone| self.has_alert(phone)).count() as f32)
        };
        let dropped_flags = samples.iter().map(|sample| self.is_dropped(sample.truth));
        vec![
            ("genuine_dropped", percent_true(dropped_flags)),
            ("walks", Some(phones.len() as f32)),
            ("false_alerts", count_alerted(phones)),
            ("shared_ids", Some(shared_ids.len() as f32)),
            ("shared_ids_alerted", count_alerted(shared_ids)),
        ]
    }

    /// Whether the victim's position at the time of `fake` is `ok` and at the attacker's location.
    fn is_hijacked_by(&self, fake: &'a Scan) -> bool {
        let sample = self.take_sample(fake, fake.ts_or_zero());
        let max_error_m = self.stream.min_attacker_distance_m / 2.0;
        // A position without x and y is compared by its label, and without a label by floor alone.
        let is_at_attacker = sample
            .compute_error_m()
            .map(|error_m| error_m < max_error_m)
            .or_else(|| sample.position?.position_id.as_ref().and(sample.has_correct_label()))
            .unwrap_or(true);
        sample.is_status_ok() && sample.is_on_correct_floor() && is_at_attacker
    }

    fn is_dropped(&self, scan: &Scan) -> bool {
        self.predictions.find_verdict(scan).is_some_and(|verdict| verdict.fake)
    }

    fn is_injected_ap_suspected(&self, sent: &SentScan) -> bool {
        self.predictions.find_verdict(&sent.scan).is_some_and(|verdict| {
            verdict
                .suspect_aps
                .iter()
                .filter_map(|name| self.stream.aps.find_index(name))
                .any(|ap| sent.injected_aps.contains(&ap))
        })
    }

    fn has_alert(&self, phone: &[SentScan]) -> bool {
        self.predictions.has_alert(&phone[0].scan.phone)
    }
}

fn iter_genuine_scans(phone: &[SentScan]) -> impl Iterator<Item = &Scan> {
    phone.iter().filter(|sent| !sent.is_fake).map(|sent| &sent.scan)
}
