//! Decides which values share a kernel.
//!
//! The pass goes from the outputs back to the inputs. If all of a value's readers are in one
//! kernel, the value joins it. Otherwise it is stored, and starts a kernel of its own, so nothing
//! is computed twice. The exception is a stencil: cheap arithmetic under a shift is computed again
//! for each neighbour that is read.
//!
//! Constants, coordinates and selections of a subset cost nothing to repeat, so every kernel that
//! wants one has its own.

use slotmap::SecondaryMap;

use crate::data::{SCALAR, Shape};
use crate::graph::{Block, Direction, Fusion, Op, Program, Statement, Value};
use crate::passes::draft::MOST_OPERATIONS;
use crate::plan::{Site, Stored};

/// A 3D stencil with its center has seven.
const MOST_SITES: usize = 8;

pub(super) struct Groups {
    /// For each fused or stored value, the value that its kernel stores.
    pub roots: SecondaryMap<Value, Value>,
    pub groups: SecondaryMap<Value, Group>,
}

pub(super) struct Group {
    pub stored: Stored,
    pub domain: Shape,
    /// Its projector, reduction or filter.
    pub core: Option<Value>,
    /// A backprojection of ones, which the core computes alongside its own.
    pub coverage: Option<Value>,
    /// Whether it combines several projectors, which then all stay out of it.
    is_junction: bool,
    depth: usize,
    operations: usize,
}

impl Groups {
    pub fn new(program: &Program, merge: bool) -> Self {
        let groups = Groups { roots: SecondaryMap::new(), groups: SecondaryMap::new() };
        let mut grouper = Grouper {
            program,
            merge,
            groups,
            demands: SecondaryMap::new(),
            sites: SecondaryMap::new(),
        };
        for &(_, value) in &program.outputs {
            grouper.demand(value, Err(Stored::Leaves));
        }
        grouper.block(&program.body, 0);
        grouper.groups
    }
}

/// The one kernel that reads a value, or why it must be stored.
type Demand = Result<Value, Stored>;

struct Grouper<'a> {
    program: &'a Program,
    merge: bool,
    groups: Groups,
    demands: SecondaryMap<Value, Demand>,
    /// Where its readers want each value.
    sites: SecondaryMap<Value, Vec<Site>>,
}

impl Grouper<'_> {
    fn demand(&mut self, value: Value, demand: Demand) {
        let combined = match (self.demands.get(value), demand) {
            (Some(&Err(reason)), _) => Err(reason),
            (Some(&Ok(other)), Ok(root)) if other != root => Err(Stored::SeveralReaders),
            _ => demand,
        };
        self.demands.insert(value, combined);
    }

    fn block(&mut self, block: &Block<Value>, depth: usize) {
        for statement in block.iter().rev() {
            match statement {
                &Statement::Step(value) => self.step(value, depth),
                Statement::Loop(inner) => {
                    for carry in &inner.carries {
                        self.demand(carry.initial, Err(Stored::Leaves));
                        self.demand(carry.next, Err(Stored::Leaves));
                    }
                    self.block(&inner.body, depth + 1);
                }
            }
        }
    }

    fn step(&mut self, value: Value, depth: usize) {
        let node = &self.program.nodes[value];
        let mut sites = self.sites.remove(value).unwrap_or_default();
        let fusion = node.describe().fusion;
        let root = match fusion {
            Fusion::Given | Fusion::Repeated | Fusion::ByProduct(_) => None,
            Fusion::Elementwise { .. }
            | Fusion::TakesPrologue
            | Fusion::TakesEpilogue
            | Fusion::Alone(_) => {
                let root = self.join_reader(value, depth, &sites).unwrap_or_else(|stored| {
                    sites = vec![Site::new()];
                    self.start(value, depth, stored)
                });
                self.groups.roots.insert(value, root);
                Some(root)
            }
        };
        if let Op::Shift(shift) = node.op {
            sites.iter_mut().for_each(|site| site.push(shift));
        }
        let demand = match fusion {
            Fusion::Elementwise { .. } | Fusion::TakesPrologue => {
                Ok(root.expect("it has a kernel"))
            }
            Fusion::Alone(reason) | Fusion::ByProduct(reason) => Err(Stored::Unfused(reason)),
            Fusion::Given | Fusion::Repeated | Fusion::TakesEpilogue => Err(Stored::Gathered),
        };
        for &operand in &node.operands {
            self.demand(operand, demand);
            let wanted = self.sites.entry(operand).expect("a live value").or_default();
            for site in &sites {
                if wanted.len() <= MOST_SITES && !wanted.contains(site) {
                    wanted.push(site.clone());
                }
            }
        }
    }

    fn start(&mut self, value: Value, depth: usize, stored: Stored) -> Value {
        let node = &self.program.nodes[value];
        let fusion = node.describe().fusion;
        let element = if fusion == Fusion::TakesPrologue { node.operands[0] } else { value };
        let domain = self.program.nodes[element].shape;
        let core = (!matches!(fusion, Fusion::Elementwise { .. })).then_some(value);
        self.groups.groups.insert(
            value,
            Group {
                stored,
                domain,
                core,
                coverage: None,
                is_junction: false,
                depth,
                operations: 1,
            },
        );
        value
    }

    fn join_reader(&mut self, value: Value, depth: usize, sites: &[Site]) -> Demand {
        let node = &self.program.nodes[value];
        let root = self.demands.get(value).copied().unwrap_or(Err(Stored::Leaves))?;
        let group = &mut self.groups.groups[root];
        // Arithmetic on scalars is cheaper to repeat than to launch.
        let is_scalar_map = node.shape == SCALAR && matches!(node.op, Op::Map(_));
        let fusion = node.describe().fusion;
        let is_recomputed = match fusion {
            _ if !self.merge => return Err(Stored::FusionOff),
            Fusion::Elementwise { is_cheap } => sites.len() > if is_cheap { MOST_SITES } else { 1 },
            Fusion::TakesEpilogue => sites.iter().any(|site| !site.is_empty()),
            Fusion::TakesPrologue => return Err(Stored::NotElementwise),
            Fusion::Alone(reason) => return Err(Stored::Unfused(reason)),
            Fusion::Given | Fusion::Repeated | Fusion::ByProduct(_) => {
                unreachable!("these get no kernel")
            }
        };
        let refusals = [
            (group.depth != depth, Stored::ReadInLoop),
            (node.shape != group.domain && !is_scalar_map, Stored::Broadcast),
            (is_recomputed, Stored::Recomputed),
            (group.operations + sites.len() > MOST_OPERATIONS, Stored::TooLarge),
        ];
        if let Some(&(_, reason)) = refusals.iter().find(|(applies, _)| *applies) {
            return Err(reason);
        }
        if fusion == Fusion::TakesEpilogue {
            let rides =
                |ones, core| group.coverage.is_none() && is_coverage_of(self.program, ones, core);
            (group.core, group.coverage) = match group.core {
                None if group.is_junction => return Err(Stored::Junction),
                None => (Some(value), None),
                Some(core) if rides(value, core) => (Some(core), Some(value)),
                Some(core) if rides(core, value) => (Some(value), Some(core)),
                // Fused into one projector, this arithmetic would make it wait for the other. They
                // are kept apart on one stream too, so that streams never change a kernel or its
                // rounding.
                Some(core) if core != root && group.coverage.is_none() => {
                    (group.core, group.is_junction) = (None, true);
                    self.start(core, depth, Stored::Junction);
                    self.groups.roots.insert(core, core);
                    return Err(Stored::Junction);
                }
                Some(_) => return Err(Stored::CoreTaken),
            };
        }
        group.operations += sites.len();
        Ok(root)
    }
}

/// Whether `ones` backprojects ones through the same views as the backprojection `core`.
fn is_coverage_of(program: &Program, ones: Value, core: Value) -> bool {
    let (ones, core) = (&program.nodes[ones], &program.nodes[core]);
    matches!(&ones.op, Op::Project(projection) 
        if projection.direction == Direction::Back && projection.system.fourier.is_none()
            && projection.system.handover.is_none())
        && ones.op == core.op
        && ones.operands[1..] == core.operands[1..]
        && program.nodes[ones.operands[0]].constant() == Some(1.0)
}
