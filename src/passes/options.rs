//! The compiler's settings.

use crate::error::{Result, require};
use crate::plan::{BlockCyclic, Kind};

const MOST_STREAMS: usize = 32;

/// Columns in a block.
const LARGEST_BLOCK: usize = 256;

/// How to compile.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(super) streams: usize,
    pub(super) keep_stages: bool,
    disabled: Vec<String>,
    column_block: Option<usize>,
    pub(super) checkpoints: bool,
    pub(super) rotate_from: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            streams: 1,
            keep_stages: false,
            disabled: Vec::new(),
            column_block: None,
            checkpoints: true,
            rotate_from: 1 << 25,
        }
    }
}

impl Options {
    /// The passes that can be switched off.
    pub const OPTIONAL_PASSES: &'static [&'static str] = &[
        "simplify",
        "hoist",
        "fuse",
        "siblings",
        "schedule",
        "in-place",
        "cache-projections",
        "cache-volumes",
        "slab",
        "separate",
        "rotate",
        "recompute",
        "shard",
    ];

    /// Allows up to this many streams, from 1, the default, to 32. The result keeps its bits.
    pub fn streams(self, streams: usize) -> Self {
        Self { streams, ..self }
    }

    /// Switches off one of the [optional passes](Self::OPTIONAL_PASSES). The plan gets slower or
    /// larger and computes the same. `siblings` and `rotate` go off with `fuse`.
    pub fn disable_pass(mut self, name: &str) -> Self {
        self.disabled.push(name.into());
        self
    }

    /// Distributes the columns of [factorizations](crate::Matrix::cholesky) and solves over the
    /// devices block-cyclically, in blocks of at most this many, from 1 to 256. Even one GPU then
    /// goes through cusolverMg. Several devices always do so, by default in blocks of up to 256.
    pub fn deal_columns(self, block: usize) -> Self {
        Self { column_block: Some(block), ..self }
    }

    /// Keeps the graph's text after each pass, for [`Plan::dump_to`](crate::Plan::dump_to).
    pub fn keep_stages(self, keep_stages: bool) -> Self {
        Self { keep_stages, ..self }
    }

    /// Whether a solver's state can be [saved](crate::Bindings::checkpoints) and resumed, as it can
    /// by default. If not, a solver whose slices are independent may make all its iterations on one
    /// slab before the next, which is far faster for a volume that does not fit.
    pub fn checkpoints(self, checkpoints: bool) -> Self {
        Self { checkpoints, ..self }
    }

    /// The pass `rotate` takes volumes of at least this many voxels; by default 2^25, or about 320^3.
    /// On smaller ones its extra launch takes longer than the pass over memory that it saves.
    pub fn rotate_from(self, rotate_from: usize) -> Self {
        Self { rotate_from, ..self }
    }

    pub(super) fn caches(&self, kind: Kind) -> bool {
        self.runs(&format!("cache-{}", kind.name()))
    }

    pub(super) fn distribution(&self, devices: usize) -> Option<BlockCyclic> {
        let block = self.column_block.or((devices > 1).then_some(LARGEST_BLOCK))?;
        Some(BlockCyclic {
            devices,
            block: block.min(BlockCyclic::MOST_RIGHT_HAND_SIDES / devices),
        })
    }

    pub(super) fn runs(&self, pass: &str) -> bool {
        let fuses = matches!(pass, "siblings" | "rotate");
        !self.disabled.iter().any(|name| name == pass || name == "fuse" && fuses)
    }

    pub(super) fn validate(&self) -> Result<()> {
        let (streams, optional) = (self.streams, Self::OPTIONAL_PASSES);
        require!(
            (1..=MOST_STREAMS).contains(&streams),
            "a plan can have 1 to {MOST_STREAMS} streams, not {streams}"
        );
        let block = self.column_block.unwrap_or(LARGEST_BLOCK);
        require!(
            (1..=LARGEST_BLOCK).contains(&block),
            "a block can have 1 to {LARGEST_BLOCK} columns, not {block}"
        );
        for name in &self.disabled {
            require!(
                optional.contains(&name.as_str()),
                "there is no optional pass {name:?}; there are {optional:?}"
            );
        }
        Ok(())
    }
}
