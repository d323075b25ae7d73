//! One step of the beam search: prunes the branches of all hypotheses, and builds the survivors.

use smallvec::SmallVec;

use super::hypothesis::{Hypothesis, Sender};

const MAX_HYPOTHESES: usize = 8;
/// A branch that scores this much below the best is pruned.
const PRUNING_MARGIN: f32 = 14.0;
/// So is an attacker's birth that scores this much below its alternative. If the attacker is real,
/// its next fake starts another.
pub const BIRTH_MARGIN: f32 = 3.5;
/// The margin while the second track may be the victim after a move. It is narrow, because a second
/// track follows several long steps more cheaply than the victim's does.
const MOVE_MARGIN: f32 = 4.5;

/// One way to extend a hypothesis with new readings.
#[derive(Clone, Copy)]
pub struct Branch {
    pub parent_index: usize,
    pub sender: Sender,
    /// The successor's [`Hypothesis::score`].
    pub score: f32,
    /// `score` plus that of the other track's silence so far. Pruning makes it relative to the best
    /// branch.
    pub current_score: f32,
    /// If the successor's second track [may be a move](Hypothesis::may_be_move), the cost of its
    /// overdue victim, which `current_score` includes.
    pub move_overdue_cost: Option<f32>,
}

impl Branch {
    pub fn add_score(&mut self, score: f32) {
        self.score += score;
        self.current_score += score;
    }
}

/// Raises the branches without an attacker to within a margin of the best, so that a phone that was
/// wrongly split into two tracks recovers in bounded time.
fn limit_single_track_deficit(branches: &mut [Branch], parents: &[Hypothesis]) {
    let best =
        branches.iter().max_by(|left, right| left.current_score.total_cmp(&right.current_score));
    let best = *best.expect("a tracker has a hypothesis");
    let margin = best.move_overdue_cost.map_or(PRUNING_MARGIN, |cost| MOVE_MARGIN - cost);
    let is_single_track = |branch: &&mut Branch| {
        branch.sender == Sender::Victim && parents[branch.parent_index].attacker.is_none()
    };
    for branch in branches.iter_mut().filter(is_single_track) {
        branch.add_score((best.current_score - margin - branch.current_score).max(0.0));
    }
}

/// The hypotheses that survive a step, best first, each with the branch that it came from.
pub struct Beam(pub Vec<(Branch, Hypothesis)>);

impl Beam {
    /// `branches` has the victim's and the attacker's branch of each parent. `extend` adds the new
    /// readings to a copy of a parent.
    ///
    /// The best branch without an attacker always survives.
    pub fn from_branches(
        parents: &[Hypothesis],
        branches: impl Iterator<Item = [Branch; 2]>,
        extend: impl Fn(&mut Hypothesis, Sender),
    ) -> Self {
        let mut candidates = SmallVec::<Branch, { 2 * MAX_HYPOTHESES + 2 }>::new();
        for [genuine, fake] in branches {
            candidates.push(genuine);
            let is_birth = parents[fake.parent_index].attacker.is_none();
            if !is_birth || genuine.score - fake.score <= BIRTH_MARGIN {
                candidates.push(fake);
            }
        }
        limit_single_track_deficit(&mut candidates, parents);
        candidates.sort_by(|left, right| right.current_score.total_cmp(&left.current_score));

        let best_score = candidates[0].current_score;
        let mut end_states = SmallVec::<_, { MAX_HYPOTHESES + 1 }>::new();
        let survivors = candidates.into_iter().filter_map(|mut branch| {
            let parent = &parents[branch.parent_index];
            // Of two branches with one end state, the worse is unlikely to overtake the better.
            let other_track = parent.get_track(branch.sender.get_other());
            let end_state = (branch.sender, other_track.map(|track| track.arrivals.last_ms));
            let deficit = best_score - branch.current_score;
            let is_competitive = deficit < PRUNING_MARGIN && end_states.len() < MAX_HYPOTHESES;
            if end_states.contains(&end_state) || (other_track.is_some() && !is_competitive) {
                return None;
            }
            end_states.push(end_state);
            branch.add_score(-best_score);
            let mut successor = Hypothesis { score: branch.score, ..parent.clone() };
            extend(&mut successor, branch.sender);
            Some((branch, successor))
        });
        Self(survivors.collect())
    }

    /// The best hypothesis's lead over the best one without an attacker.
    pub fn compute_attack_log_odds(&self) -> f32 {
        let single_track = self.0.iter().find(|(_, hypothesis)| hypothesis.attacker.is_none());
        single_track.map_or(PRUNING_MARGIN, |(branch, _)| -branch.current_score)
    }

    /// The probability of the hypotheses that conflict with the best one, which is the first
    /// argument of `is_conflict`.
    pub fn compute_conflict_probability(
        &self,
        is_conflict: impl Fn(&Hypothesis, &Hypothesis) -> bool,
    ) -> f32 {
        let (_, best) = &self.0[0];
        let (mut conflict_weight, mut total_weight) = (0.0, 0.0);
        for (branch, hypothesis) in &self.0 {
            let weight = branch.current_score.exp();
            conflict_weight += if is_conflict(best, hypothesis) { weight } else { 0.0 };
            total_weight += weight;
        }
        conflict_weight / total_weight
    }
}
