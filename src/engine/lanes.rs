//! Each kind of run has a queue of its own, and they take turns so that none starves another.

use crate::model::{Kind, Run};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Ticks, also those that are made up for or run again.
    Live,
    AdHoc,
    Debug,
    Backfill,
}

impl Lane {
    /// In order of preference.
    pub const ALL: [Self; 4] = [Self::Live, Self::AdHoc, Self::Debug, Self::Backfill];

    pub fn of(run: &Run) -> Self {
        match run.kind {
            _ if run.backfill.is_some() => Self::Backfill,
            Kind::AdHoc => Self::AdHoc,
            Kind::Debug => Self::Debug,
            Kind::Scheduled | Kind::CatchUp | Kind::Backfill => Self::Live,
        }
    }

    /// How often it lets a preferred lane go first before it takes a turn itself.
    fn patience(self) -> u8 {
        match self {
            Self::Live => u8::MAX,
            Self::AdHoc | Self::Debug => 2,
            Self::Backfill => 7,
        }
    }
}

/// How often each lane has been passed over since its last turn.
#[derive(Clone, Default)]
pub struct Rota([u8; 4]);

impl Rota {
    pub const NEW: Self = Self([0; 4]);

    pub fn pick(&mut self, is_ready: impl Fn(Lane) -> bool) -> Option<Lane> {
        let ready = Lane::ALL.into_iter().filter(|lane| is_ready(*lane));
        let overdue = ready.clone().rfind(|lane| self.0[*lane as usize] >= lane.patience());
        let chosen = overdue.or_else(|| ready.clone().next())?;
        for lane in ready {
            self.0[lane as usize] = if lane == chosen { 0 } else { self.0[lane as usize].saturating_add(1) };
        }
        Some(chosen)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_constant_load_every_lane_has_its_share() {
        let mut rota = Rota::default();
        let picks: Vec<Lane> = (0..800).filter_map(|_| rota.pick(|_| true)).collect();
        let shares = Lane::ALL.map(|lane| picks.iter().filter(|pick| **pick == lane).count());
        assert!(shares.iter().all(|share| *share >= 100) && shares[3] == 100, "{shares:?}");
    }
}
