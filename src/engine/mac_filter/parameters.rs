//! The tracker's parameters that are the same for all sites. `benches/tune` searches them.
//! [`SignalStatistics`](crate::model::SignalStatistics) has those that `train` fits to a site.

use serde::{Deserialize, Serialize};

/// A cost is a negative log-probability, in nats. Every value is positive.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TrackerParameters {
    /// The weights of the three location scores of a frame: the forest's,
    pub forest_weight: f32,
    /// the position filter's,
    pub motion_weight: f32,
    /// and the signal profile's.
    pub signal_weight: f32,
    /// The standard deviation of a fix around its track, as a fraction of its radius.
    pub fix_sigma_radii: f32,
    /// The scale of a transmitter's speed.
    pub speed_mps: f32,
    /// The cost of a fix on another floor than its track.
    pub floor_cost: f32,
    /// The cost of the victim's jump to anywhere on the site.
    pub jump_cost: f32,
    /// The cost of an attacker's first frame.
    pub birth_cost: f32,
    /// Without an alert: the cost per factor of e by which the victim is overdue beside a second track.
    pub overdue_cost: f32,
    /// Among scattered fakes: the extra weight of a poor location score for the victim.
    pub clutter_weight: f32,
    /// How regular a transmitter's intervals are: the shape of their log-logistic distribution.
    pub interval_shape: f32,
    /// That an interval is a burst or a pause.
    pub irregular_probability: f32,
    /// The residual of an unrelated transmitter, as a multiple of the site's `site_db`.
    pub site_sigma: f32,
    /// The time in which a transmitter's levels become unrelated,
    pub decorrelation_s: f32,
    /// and that for which it typically stays steady.
    pub steady_s: f32,
    /// The smoothing factor of a steady transmitter's levels.
    pub level_smoothing: f32,
    /// The fraction of the steadiness score that is no evidence of a second transmitter.
    pub steadiness_discount: f32,
    /// The weight of a report's score.
    pub report_weight: f32,
    /// The weight of the signal map in that score.
    pub map_weight: f32,
    /// A reading's deviation from the signal map, as a multiple of the site's `fading_db`.
    pub map_sigma: f32,
    /// The weight of each of a track's levels in the signal map's prediction,
    pub map_level_weight: f32,
    /// and the time in which that weight decays.
    pub map_memory_s: f32,
    /// A report cannot have been one transmitter's if it scores this much more for the other.
    pub distinct_margin: f32,
    /// The cost of an attacker's first report.
    pub report_birth_cost: f32,
    /// The weight of the cost of choosing between two senders for a report.
    pub sender_weight: f32,
    /// What each dB of residual beyond the site's `noise_db` adds to a fake's separation.
    pub separation_per_db: f32,
    /// What a fake frame adds if the victim has none of its APs.
    pub unshared_separation: f32,
    /// What a fake adds at two typical radii from the victim, and subtracts at none.
    pub distance_separation: f32,
    /// The separation above which a fake frame is evidence of an attack,
    pub min_separation: f32,
    /// and that for the fakes of one period.
    pub report_separation: f32,
    /// What each genuine tuple since the previous fake adds to either threshold.
    pub rarity_per_tuple: f32,
    /// The evidence of a fake frame, per unit of separation above its threshold.
    pub evidence_rate: f32,
    /// The fraction of the evidence that decays with each independent fake frame.
    pub evidence_decay: f32,
    /// An alert opens only if the best hypothesis without an attacker is this far behind.
    pub alert_log_odds: f32,
}

impl Default for TrackerParameters {
    fn default() -> Self {
        Self {
            forest_weight: 1.0,
            motion_weight: 0.4,
            signal_weight: 0.37,
            fix_sigma_radii: 0.41,
            speed_mps: 0.74,
            floor_cost: 2.3,
            jump_cost: 17.0,
            birth_cost: 5.0,
            overdue_cost: 4.8,
            clutter_weight: 0.7,
            interval_shape: 2.1,
            irregular_probability: 0.13,
            site_sigma: 1.2,
            decorrelation_s: 250.0,
            steady_s: 70.0,
            level_smoothing: 0.38,
            steadiness_discount: 0.45,
            report_weight: 1.0,
            map_weight: 2.1,
            map_sigma: 1.6,
            map_level_weight: 0.3,
            map_memory_s: 50.0,
            distinct_margin: 3.9,
            report_birth_cost: 3.7,
            sender_weight: 0.85,
            separation_per_db: 0.92,
            unshared_separation: 3.0,
            distance_separation: 1.5,
            min_separation: 2.5,
            report_separation: 5.5,
            rarity_per_tuple: 0.4,
            evidence_rate: 0.55,
            evidence_decay: 0.06,
            alert_log_odds: 8.8,
        }
    }
}
