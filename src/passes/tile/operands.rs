//! Fetches what a tile's elementwise arithmetic reads, halos included, and makes the kernel read it
//! from there.
//!
//! A stencil must find the same neighbours and boundaries as on the whole array. So each index is
//! moved from the tile to the whole array, goes through the graph's own shifts and boundaries, and
//! is then moved into the part that was fetched.

use std::sync::Arc;

use super::cuts::{Cut, along};
use super::nest::{Builder, Section};
use crate::graph::{Access, Boundary, Level, Value};
use crate::passes::moves::moved;
use crate::plan::{Action, Core, Expr, Kernel, Selection, Site, Transfer, Whole};

/// Reads this far from a tile get a fetch of their own, not one long halo.
const WIDEST_HALO: isize = 8;

#[derive(PartialEq)]
struct Key {
    value: Value,
    selection: Option<Selection>,
    far: [isize; 2],
}

impl Key {
    fn whole(value: Value) -> Self {
        Self { value, selection: None, far: [0; 2] }
    }

    fn of(expr: &Expr) -> Option<(Self, &Site)> {
        let (value, selection, site) = match expr {
            Expr::Load(value, site) => (*value, None, site),
            Expr::Select(value, subset, site) => (
                *value,
                Some(Selection { subsets: subset.subsets.clone(), depth: subset.depth }),
                site,
            ),
            _ => return None,
        };
        let distance = |axis| {
            site.iter().filter(|shift| shift.axis == axis).map(|shift| shift.by).sum::<isize>()
        };
        let far = [0, 1].map(distance).map(|by| if by.abs() > WIDEST_HALO { by } else { 0 });
        Some((Self { value, selection, far }, site))
    }
}

pub(super) struct Operand {
    key: Key,
    tile: Value,
    /// Its planes or slots, and its rows.
    extents: [usize; 2],
    /// On an axis along which it is shifted, where each tile's part of it starts.
    origins: [Option<Vec<usize>>; 2],
}

/// The length and the starts of windows that hold what each tile reads at these sites.
fn cover(cut: &Cut, sites: &[Site], axis: usize, extent: usize) -> (usize, Vec<usize>) {
    let region = |tile| {
        let source = |site: &Site, index| {
            site.iter()
                .filter(|shift| shift.axis == axis)
                .fold(index, |index, shift| shift.source(index))
        };
        // Unless a shift wraps around, a tile's two ends read furthest.
        let (own, wraps) =
            (cut.tile(tile), sites.iter().flatten().any(|shift| shift.boundary == Boundary::Wrap));
        let indices = own.clone().step_by(if wraps { 1 } else { (own.len() - 1).max(1) });
        let mut read: Vec<usize> = sites
            .iter()
            .flat_map(|site| indices.clone().map(move |index| source(site, index)))
            .collect();
        read.sort_unstable();
        let straight = (read[read.len() - 1] + 1 - read[0], read[0]);
        // A shift that wraps around reads planes at both ends. One fetch can wrap too, and so skip
        // the planes between.
        let round = read
            .windows(2)
            .filter(|_| axis == 0 && wraps)
            .map(|pair| (extent + pair[0] + 1 - pair[1], pair[1]));
        round.fold(straight, |best, other| if other.0 < best.0 { other } else { best })
    };
    let regions: Vec<_> = (0..cut.count()).map(region).collect();
    let length = regions.iter().map(|&(length, _)| length).max().expect("there is a tile");
    let start = |&(own, start): &(usize, usize)| {
        if start + own > extent { start } else { start.min(extent - length) }
    };
    (length, regions.iter().map(start).collect())
}

impl Builder<'_> {
    pub fn fetch_operands(&mut self) {
        let made: Vec<Value> = self.group.actions().flat_map(Action::results).collect();
        let mut wanted: Vec<(Key, Vec<Site>)> = Vec::new();
        for action in self.group.actions() {
            let whole = match action.kernel().map(|kernel| &kernel.core) {
                None => action.reads(),
                Some(Core::Primitive(call)) => Vec::from_iter(call.table),
                Some(
                    Core::Map
                    | Core::Reduce { .. }
                    | Core::Assign { .. }
                    | Core::Project(_)
                    | Core::Dense(_),
                ) => Vec::new(),
            };
            let exprs = action.kernel().into_iter().flat_map(|kernel| &kernel.exprs);
            let reads = exprs.filter_map(Key::of).map(|(key, site)| (key, site.clone()));
            for (key, site) in
                reads.chain(whole.into_iter().map(|value| (Key::whole(value), Site::new())))
            {
                match wanted.iter_mut().find(|(known, _)| *known == key) {
                    Some((_, sites)) => sites.push(site),
                    None if made.contains(&key.value) => {}
                    None => wanted.push((key, vec![site])),
                }
            }
        }
        wanted.into_iter().for_each(|(key, sites)| self.fetch_operand(key, &sites));
    }

    fn fetch_operand(&mut self, key: Key, sites: &[Site]) {
        let (shape, tiling) = (self.arrays.shape(key.value), self.tiling);
        let extents = [
            key.selection.as_ref().map_or(shape[0], |selection| selection.subsets.slots()),
            shape[1],
        ];
        let mut tile = tiling.shape([extents[0], extents[1], shape[2]]);
        let origins = [0, 1].map(|axis| {
            let is_shifted =
                extents[axis] > 1 && sites.iter().flatten().any(|shift| shift.axis == axis);
            is_shifted.then(|| {
                let origins;
                (tile[axis], origins) = cover(&tiling.cuts[axis], sites, axis, extents[axis]);
                origins
            })
        });
        let section = match extents[0] {
            1 => Section::Band,
            // Fetched before the loop over the source's parts, it can arrive while they are
            // projected.
            _ if self.streams > 1 && tiling.counts(Level::Parts)[2] > 1 => Section::Before,
            _ => Section::After,
        };
        let origin = |trip| {
            let own = tiling.own([extents[0], extents[1], 1], trip).origin;
            [0, 1].map(|axis| {
                origins[axis].as_ref().map_or(own[axis], |origins| origins[along(axis, trip)])
            })
        };
        let transfer = Transfer {
            selection: key.selection.clone(),
            ..self.transfer(
                section,
                Whole::Array(key.value),
                self.arrays.layouts[key.value],
                tile,
                origin,
            )
        };
        self.operands.push(Operand { key, tile: transfer.tile, extents, origins });
        self.push(section, Action::Fetch(transfer));
    }

    /// Fetches the parts of a core's own operands that its description asks for, and returns their
    /// tiles.
    pub fn fetch_core_operands(&mut self, kernel: &Kernel) -> Vec<Value> {
        let (description, cuts) = (kernel.describe(), &self.tiling.cuts);
        let fetch = |(index, &operand): (usize, &Value)| {
            let (layout, access) = (self.arrays.layouts[operand], description.access(index));
            // For its planes and its rows, the axis of the result whose cut they follow.
            let followed = [0, 1].map(|axis| match access[axis] {
                Access::Along(followed) => {
                    Some(followed).filter(|&own| own < 2 && layout.shape[axis] > 1)
                }
                Access::Halo(_) => Some(axis).filter(|_| layout.shape[axis] > 1),
                Access::Whole => None,
                Access::Computed => unreachable!("a projector fetches its own source"),
            });
            let [planes, rows] = [0, 1]
                .map(|axis| followed[axis].map_or(layout.shape[axis], |own| cuts[own].length()));
            let origin = |trip| {
                followed.map(|own| own.map_or(0, |own| cuts[own].tile(along(own, trip)).start))
            };
            let section = if followed == [None; 2] { Section::Band } else { Section::After };
            let shape = [planes, rows, layout.shape[2]];
            let transfer = self.transfer(section, Whole::Array(operand), layout, shape, origin);
            let tile = transfer.tile;
            self.push(section, Action::Fetch(transfer));
            tile
        };
        kernel.core.operands().iter().enumerate().map(fetch).collect()
    }

    fn operand(&self, key: &Key) -> &Operand {
        self.operands.iter().find(|operand| operand.key == *key).expect("fetched before")
    }

    /// The tile of a value that is read where it lies.
    pub fn tile_of(&self, value: Value) -> Value {
        self.made.get(&value).copied().unwrap_or_else(|| self.operand(&Key::whole(value)).tile)
    }

    /// An expression of a whole kernel, for a tile.
    pub fn on_tile(&self, expr: &Expr, moves: &mut Vec<Arc<[i32]>>) -> Expr {
        match (expr, Key::of(expr)) {
            (Expr::Coordinate(axis, site), _) => {
                Expr::Coordinate(*axis, self.in_domain(site.clone(), *axis, moves))
            }
            (Expr::Inside(shift, site), _) => {
                Expr::Inside(*shift, self.in_domain(site.clone(), shift.axis, moves))
            }
            (_, Some((key, site))) if self.made.contains_key(&key.value) => {
                Expr::Load(self.made[&key.value], site.clone())
            }
            (_, Some((key, site))) => {
                let (operand, mut site) = (self.operand(&key), site.clone());
                for (axis, origins) in operand.origins.iter().enumerate() {
                    let Some(origins) =
                        origins.as_ref().filter(|origins| self.is_cut(axis) || origins[0] > 0)
                    else {
                        continue;
                    };
                    site = self.in_domain(site, axis, moves);
                    let back =
                        self.per_tile(Section::After, |trip| -(origins[along(axis, trip)] as i32));
                    site.push(moved(moves, back, axis, operand.extents[axis], Boundary::Wrap));
                }
                Expr::Load(operand.tile, site)
            }
            (other, None) => other.clone(),
        }
    }

    fn is_cut(&self, axis: usize) -> bool {
        axis < 2 && self.tiling.cuts[axis].length() < self.group.domain[axis]
    }

    /// A site that starts from the index in the whole domain.
    fn in_domain(&self, mut site: Site, axis: usize, moves: &mut Vec<Arc<[i32]>>) -> Site {
        if self.is_cut(axis) {
            let origins = self.per_tile(Section::After, |trip| {
                self.tiling.cuts[axis].tile(along(axis, trip)).start as i32
            });
            site.insert(0, moved(moves, origins, axis, self.group.domain[axis], Boundary::Clamp));
        }
        site
    }
}
