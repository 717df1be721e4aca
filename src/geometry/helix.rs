//! Recognises a helical scan from its vectors, and works out what it covers.
//!
//! Angles are in half turns here, and grow with z.

use std::f64::consts::PI;

use glam::{DVec2, DVec3};

use super::handover::TAPER;
use super::{Beam, Scan, Surface, View, middle};

/// The helix that fits a scan's sources best, or for a parallel beam its detectors.
#[derive(Clone, Debug)]
pub(crate) struct Helix {
    /// Each view's.
    pub angles: Vec<f64>,
    /// 1 if they grow counterclockwise, seen from high z, and otherwise -1.
    pub hand: f64,
    /// Half a step before the least angle, and after the greatest.
    pub ends: [f64; 2],
    /// Infinite for a parallel beam.
    pub radius_mm: f64,
    /// The height at angle zero, and the rise in half a turn.
    pub zero_mm: f64,
    pub rise_mm: f64,
    /// The lowest and the highest that all views see at the axis, measured from the helix.
    pub rows_mm: [f64; 2],
    /// How far any view is above or below the helix, in rows.
    pub stray: f64,
    pub is_curved: bool,
}

impl Helix {
    /// None if the scan does not rise as it turns.
    pub fn of(scan: &Scan) -> Option<Self> {
        let (views, is_cone) = (Vec::from_iter(scan.views()), scan.beam() == Beam::Cone);
        let height = |view: &View| match is_cone {
            true => view.source.z,
            false => view.detector.reject_from(view.source).z,
        };
        let (count, mut last) = (views.len() as f64, 0.0);
        let turned = Vec::from_iter(views.iter().map(|view| {
            let angle = view.source.y.atan2(view.source.x) / PI;
            last = angle - 2.0 * ((angle - last) / 2.0).round();
            last
        }));
        let points = || turned.iter().zip(&views).map(|(&at, view)| DVec2::new(at, height(view)));
        let mean = points().sum::<DVec2>() / count;
        let moments = points().map(|point| (point - mean) * (point.x - mean.x)).sum::<DVec2>();
        let slope = moments.y / moments.x;
        if !slope.is_normal() {
            return None;
        }
        let (hand, zero_mm) = (slope.signum(), mean.y - slope * mean.x);
        let angles = Vec::from_iter(turned.iter().map(|angle| hand * angle));
        let least = angles.iter().copied().fold(f64::MAX, f64::min);
        let greatest = angles.iter().copied().fold(f64::MIN, f64::max);
        let step = (greatest - least) / (count - 1.0);
        let radii = views.iter().map(|view| view.source.truncate().length());
        let mut helix = Self {
            angles,
            hand,
            ends: [least - step / 2.0, greatest + step / 2.0],
            radius_mm: if is_cone { radii.sum::<f64>() / count } else { f64::INFINITY },
            zero_mm,
            rise_mm: slope.abs(),
            rows_mm: [f64::MIN, f64::MAX],
            stray: 0.0,
            is_curved: scan.surface() == Surface::Curved,
        };
        let [_, rows, columns] = scan.shape();
        for (view, angle) in views.iter().zip(&turned) {
            let own = zero_mm + slope * angle;
            helix.stray = helix.stray.max((height(view) - own).abs() / view.row.length());
            // Parallel rays that slope see other heights before and behind the axis.
            let slope = if is_cone { 0.0 } else { view.source.normalize().z.abs() };
            let lost = slope * middle(columns) * view.column.length();
            for u in [-middle(columns), 0.0, middle(columns)] {
                let [a, b] = [-0.5, 0.5]
                    .map(|end| helix.at_axis(view, view.pixel(u, end * rows as f64)) - own);
                let [low, high] = helix.rows_mm;
                helix.rows_mm = [low.max(a.min(b) + lost), high.min(a.max(b) - lost)];
            }
        }
        Some(helix)
    }

    /// The height of a pixel's ray where things are magnified as they are at the axis.
    fn at_axis(&self, view: &View, pixel: DVec3) -> f64 {
        if self.radius_mm.is_infinite() {
            return pixel.reject_from(view.source).z;
        }
        let (ray, inward) = (pixel - view.source, -view.source.truncate().normalize());
        let depth =
            if self.is_curved { ray.truncate().length() } else { ray.truncate().dot(inward) };
        view.source.z + ray.z * self.radius_mm / depth
    }

    pub fn height_mm(&self, angle: f64) -> f64 {
        self.zero_mm + self.rise_mm * angle
    }

    /// The rise in a turn, over the detector's height at the axis.
    pub fn pitch(&self) -> f64 {
        2.0 * self.rise_mm / (self.rows_mm[1] - self.rows_mm[0])
    }

    /// The greatest pitch at which each line through a cylinder of this radius is seen at every
    /// height, from one of its ends or the other.
    pub fn most_pitch(&self, radius_mm: f64) -> f64 {
        let [low, high] = self.rows_mm;
        let of = |(apart, [near, far]): (f64, [f64; 2])| {
            2.0 * (near * high - far * low).min(far * high - near * low) / (high - low) / apart
        };
        self.lines(radius_mm).map(of).fold(f64::INFINITY, f64::min)
    }

    /// The angle that the views must span for a cylinder of this radius.
    pub fn least_span(&self, radius_mm: f64) -> f64 {
        self.lines(radius_mm).map(|(apart, _)| apart).fold(1.0, f64::max) + TAPER
    }

    /// The heights between which all of that cylinder is seen from every direction.
    pub fn complete_mm(&self, radius_mm: f64) -> [f64; 2] {
        self.lines(radius_mm).fold([f64::MIN, f64::MAX], |[low, high], (apart, [near, _])| {
            let angles = [self.ends[0] + TAPER + apart, self.ends[1] - TAPER - apart];
            let seen = [0, 1].map(|end| self.height_mm(angles[end]) + near * self.rows_mm[end]);
            [low.max(seen[0]), high.min(seen[1])]
        })
    }

    /// Level lines from the axis to the rim of a cylinder. Each has the longer angle between the
    /// sources at its ends, and the depths at which it enters and leaves, as shares of the axis's.
    fn lines(&self, radius_mm: f64) -> impl Iterator<Item = (f64, [f64; 2])> {
        const COUNT: u32 = 32;
        let (radius, is_curved) = ((radius_mm / self.radius_mm).min(0.999), self.is_curved);
        (0..=COUNT).map(move |line| {
            let aside = radius * (f64::from(line) / f64::from(COUNT));
            let (fan, half) = (aside.asin(), (radius * radius - aside * aside).sqrt());
            let scale = if is_curved { 1.0 } else { fan.cos() };
            (1.0 + 2.0 * fan / PI, [-half, half].map(|along| scale * (fan.cos() + along)))
        })
    }

    /// For some of the views: the angles halfway to their neighbours among those, or the ends.
    pub fn spans(&self, views: &[usize]) -> Vec<[f64; 2]> {
        let angle = |place: usize| self.angles[views[place]];
        let mut order = Vec::from_iter(0..views.len());
        order.sort_by(|&a, &b| angle(a).total_cmp(&angle(b)));
        let mut spans = vec![self.ends; views.len()];
        for pair in order.windows(2) {
            let between = angle(pair[0]).midpoint(angle(pair[1]));
            (spans[pair[0]][1], spans[pair[1]][0]) = (between, between);
        }
        spans
    }
}
