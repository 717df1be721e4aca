//! Follows links, and makes sure of a virtual dataset's sources: a missing one would read as zeros.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};

use rust_hdf5::{LinkClass, Selection, VirtualMapping};

use super::{DEEPEST, Dataset, ENDINGS, Hdf5, unreadable};
use crate::error::{Error, Result};
use crate::geometry::LONGEST_AXIS;
use crate::io::ending;

pub(super) fn follow(file: &Hdf5, name: &str, depth: usize) -> Result<Option<Dataset>> {
    if depth > DEEPEST {
        return Err(Error::file(
            &file.path,
            format!("the links to {name} run in a circle; mend them"),
        ));
    }
    let parts = Vec::from_iter(name.split('/').filter(|part| !["", "."].contains(part)));
    let mut group = file.file.root_group();
    for (index, part) in parts.iter().enumerate() {
        let (parent, rest) = (parts[..index].join("/"), parts[index + 1..].join("/"));
        let onward = |path: &str| format!("{path}/{rest}").trim_end_matches('/').to_owned();
        match group.link_class(part) {
            Ok(LinkClass::Soft { path }) => {
                let path = if path.starts_with('/') { path } else { format!("/{parent}/{path}") };
                return target(file, name, ".", &onward(&path), depth).map(Some);
            }
            Ok(LinkClass::External { file: other, path }) => {
                return target(file, name, &other, &onward(&path), depth).map(Some);
            }
            _ => match group.group(part) {
                Ok(inner) => group = inner,
                Err(_) if rest.is_empty() && group.link_class(part).is_ok() => {
                    let name = format!("/{}", parts.join("/"));
                    let own =
                        file.file.dataset(&name).map_err(|error| unreadable(&file.path, error))?;
                    let mappings =
                        own.virtual_mappings().map_err(|error| unreadable(&file.path, error))?;
                    return check_sources(
                        file,
                        Dataset::new(&file.path, name, own)?,
                        &mappings,
                        depth,
                    )
                    .map(Some);
                }
                Err(_) => break,
            },
        }
    }
    Ok(None)
}

/// What `name` stands for: a dataset of this file, which is called `.`, or of another.
fn target(file: &Hdf5, name: &str, other: &str, dataset: &str, depth: usize) -> Result<Dataset> {
    let missing = |what: String| {
        Error::file(
            &file.path,
            format!("{name} needs {what}, which is missing; copy the scan with all its files"),
        )
    };
    let found = match other {
        "." => follow(file, dataset, depth + 1)?,
        _ => {
            let path = locate(&file.path, other);
            if !path.is_file() {
                return Err(missing(format!("the file {}", path.display())));
            }
            follow(&Hdf5::open(&path)?, dataset, depth + 1)?
        }
    };
    found.ok_or_else(|| {
        missing(format!("{dataset} in {}", if other == "." { "this file" } else { other }))
    })
}

/// The file that a link in another one names.
fn locate(from: &Path, name: &str) -> PathBuf {
    let (folder, other) = (from.parent().unwrap_or(Path::new("")), Path::new(name));
    // As the HDF5 library does, for a scan that has been moved.
    let moved = other.file_name().filter(|_| other.is_absolute() && !other.is_file());
    folder.join(moved.map_or(other, Path::new))
}

/// The files that an HDF5 file names: in external links, as the sources of virtual datasets, and as
/// external storage. Any other kind of file names none.
pub(in crate::io) fn linked_files(path: &Path) -> Vec<PathBuf> {
    let opened = ENDINGS.contains(&&*ending(path)).then(|| Hdf5::open(path));
    let Some(Ok(file)) = opened else { return Vec::new() };
    let mut files = Vec::new();
    for (name, class) in file.links() {
        match class {
            Some(LinkClass::External { file: other, .. }) => files.push(locate(path, &other)),
            Some(LinkClass::Hard) => {
                let Ok(dataset) = file.file.dataset(&name) else { continue };
                for mapping in dataset.virtual_mappings().unwrap_or_default() {
                    let pattern = mapping.source_file_name;
                    let members = if pattern.contains("%b") { LONGEST_AXIS } else { 1 };
                    let family = (0..members).map(|number| locate(path, &member(&pattern, number)));
                    files.extend(family.take_while(|path| path.is_file()));
                }
                for segment in dataset.external_files().unwrap_or_default() {
                    // The library seeks these in the current folder.
                    files.extend([locate(path, &segment.name), segment.name.into()]);
                }
            }
            _ => {}
        }
    }
    files
}

/// A virtual dataset's source may be a numbered family of files or datasets.
fn member(pattern: &str, number: usize) -> String {
    pattern.replace("%b", &number.to_string()).replace("%%", "%")
}

fn check_sources(
    file: &Hdf5,
    mut own: Dataset,
    mappings: &[VirtualMapping],
    depth: usize,
) -> Result<Dataset> {
    if mappings.is_empty() {
        return Ok(own);
    }
    let count = own.extents().first().map_or(0, |&count| count.min(LONGEST_AXIS));
    let (mut sources, mut is_mapped) = (HashMap::new(), vec![false; count]);
    for mapping in mappings {
        let VirtualMapping { source_file_name: other, source_dset_name: dataset, .. } = mapping;
        // A numbered family ends at its first missing member, and so does the dataset.
        let key = [other, dataset].map(|name| member(name, 0));
        let extents = match sources.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let source = target(file, &own.name, &new.key()[0], &new.key()[1], depth)?;
                own.chunk = source.chunk;
                new.insert(source.extents().to_vec())
            }
        };
        let is_beyond = |(_, last): (_, Vec<u64>)| {
            last.iter().zip(&*extents).any(|(&last, &extent)| last >= extent as u64)
        };
        if mapping.source_selection.bounds().is_some_and(is_beyond) {
            return Err(own.fault(format!(
                "needs more than the {extents:?} of {dataset} in {other}; the scan is incomplete"
            )));
        }
        match mapping.virtual_selection.bounds() {
            Some((first, last)) if count > 0 => {
                let mapped = is_mapped
                    .iter_mut()
                    .take(last[0].saturating_add(1) as usize)
                    .skip(first[0] as usize);
                mapped.for_each(|is| *is = true);
            }
            _ if mapping.virtual_selection == Selection::None => {}
            _ => is_mapped.fill(true),
        }
    }
    match is_mapped.iter().position(|is| !is) {
        Some(gap) => {
            Err(own.fault(format!("has no source for its frame {gap}; the scan is incomplete")))
        }
        None => Ok(own),
    }
}
