//! The dense routines that no library has, a column to a thread.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use rayon::prelude::*;

use super::{Arrays, Real};
use crate::graph::{Entries, Routine};
use crate::plan::Dense;
use crate::runtime::cpu::projector::Normal;

/// `first` is the whole matrix's column at which the result starts.
pub(super) fn run<T: Real>(dense: &Dense, first: usize, arrays: Arrays<'_>) {
    let (Arrays { result, operands, .. }, [rows, all_columns]) = (arrays, dense.shape);
    let matrix = |index: usize| -> &[T] { cast_slice(operands[index]) };
    let scalar = || T::from(operands[operands.len() - 1][0]);
    let entries = match &dense.routine {
        Routine::Entries(entries) => entries,
        Routine::Normal(system) => {
            let normal = Normal::new(system);
            return by_column(result, rows, |own, column: &mut [T]| {
                let sums = normal.column(first + own);
                column.iter_mut().zip(sums).for_each(|(entry, sum)| *entry = T::narrow(sum));
            });
        }
        _ => unreachable!("faer has the others"),
    };
    let (zero, one) = (T::from(0.0), T::from(1.0));
    match entries {
        Entries::FromPlanes => {
            by_entry(result, rows, |row, own, _| T::from(operands[0][own * rows + row]))
        }
        Entries::ToPlanes => {
            by_entry(result, rows, |row, own, _| matrix(0)[own * rows + row].into() as f32)
        }
        Entries::Identity => {
            by_entry(result, rows, |row, own, _| if row == first + own { one } else { zero })
        }
        Entries::Transpose => {
            by_entry(result, rows, |row, own, _| matrix(0)[row * all_columns + first + own])
        }
        Entries::Diagonal => {
            by_entry(result, rows, |_, own, _| matrix(0)[own * all_columns + first + own])
        }
        Entries::Lower => by_column(result, rows, |own, column| column[..first + own].fill(zero)),
        Entries::AddDiagonal => {
            by_column(result, rows, |own, column: &mut [T]| column[first + own] += scalar())
        }
        Entries::AddScaled => {
            by_entry(result, rows, |row, own, old: T| old + scalar() * matrix(0)[own * rows + row])
        }
    }
}

fn by_column<T: Pod + Send>(
    memory: &mut [f32],
    rows: usize,
    fill: impl Fn(usize, &mut [T]) + Sync,
) {
    cast_slice_mut(memory)
        .par_chunks_mut(rows)
        .enumerate()
        .for_each(|(own, column)| fill(own, column));
}

/// `entry` gets a row, a column and what was there.
fn by_entry<T: Pod + Send>(
    memory: &mut [f32],
    rows: usize,
    entry: impl Fn(usize, usize, T) -> T + Sync,
) {
    by_column(memory, rows, |own, column: &mut [T]| {
        column.iter_mut().enumerate().for_each(|(row, old)| *old = entry(row, own, *old));
    });
}
