//! The time that a run has left, for progress bars.

use std::collections::VecDeque;
use std::time::Duration;

/// Turns a run's [progress](crate::Bindings::progress) into a time left that counts down. It goes
/// up again only if the run turns out to need over twice as long.
#[derive(Clone, Debug, Default)]
pub struct Countdown {
    /// Seconds gone and shares done, over the later half of the run so far. That leaves out a slow
    /// start, and the leap of a run that resumes.
    recent: VecDeque<[f64; 2]>,
    /// The last answer, in seconds for the whole run.
    pace: Option<f64>,
}

impl Countdown {
    /// The time left, once the run has shown its pace. `done` is a share, from 0 to 1.
    pub fn left(&mut self, gone: Duration, done: f64) -> Option<Duration> {
        let gone = gone.as_secs_f64();
        if self.recent.back().is_none_or(|&[last, _]| gone > 1.02 * last) {
            self.recent.push_back([gone, done]);
        }
        while self.recent.get(1).is_some_and(|&[then, share]| then <= gone / 2.0 && share < done) {
            self.recent.pop_front();
        }
        let [then, share] = self.recent[0];
        if done > share && gone >= 1.5 * then {
            let pace = (gone - then) / (done - share);
            self.pace =
                Some(self.pace.filter(|&old| (old..2.0 * old).contains(&pace)).unwrap_or(pace));
        }
        Duration::try_from_secs_f64(self.pace? * (1.0 - done)).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The answers for a run of 100 equal shares, each of which takes so many seconds.
    fn answers(first: usize, seconds: impl Fn(usize) -> f64) -> Vec<f64> {
        let (mut countdown, mut gone) = (Countdown::default(), 0.0);
        let answer = |share| {
            gone += seconds(share);
            countdown.left(Duration::from_secs_f64(gone), share as f64 / 100.0)
        };
        (first..=100).filter_map(answer).map(|left| left.as_secs_f64()).collect()
    }

    #[test]
    fn an_uneven_pace_still_counts_down_to_zero() {
        let left = answers(1, |share| [0.8, 1.0, 1.3, 0.9][share % 4]);
        assert!(left.windows(2).all(|pair| pair[1] <= pair[0]), "{left:?}");
        assert!((left[left.len() - 51] / 50.0 - 1.0).abs() < 0.2 && left[left.len() - 1] == 0.0);
    }

    #[test]
    fn a_run_that_slows_down_much_is_not_called_nearly_done() {
        let left = answers(1, |share| if share < 20 { 0.1 } else { 5.0 });
        assert!(left[left.len() - 51] >= 125.0, "{left:?}");
    }

    #[test]
    fn a_resumed_run_counts_only_its_own_pace() {
        assert!((answers(80, |_| 1.0)[0] - 19.0).abs() < 1e-6);
    }
}
