//! The Fourier projector's four launches, which are repeated for each chunk of slices.

use super::{RAYS, THREADS};
use crate::codegen::templates::fft_bytes;
use crate::codegen::{Instance, Launch, kernel_file};
use crate::geometry::fourier::{CORRECTION, FADE, SHAPE, WIDTH};
use crate::plan::{Plan, Project};

const WARPS: usize = THREADS / 32;
/// The pairs of slices that a block transforms. Four fill a sector of memory.
const PAIRS: usize = 4;
/// The side of the square of cells that a warp gathers.
const SIDE: usize = 4;
/// So many squares along each axis, about the spectrum's center, get a whole block each.
const CORE: usize = 16;
/// A block samples this many neighbouring places of each of its lines, so many times.
const ACROSS: usize = 4;
const RUN: usize = 8;

pub(super) fn instance(plan: &Plan, project: &Project) -> Instance {
    let (projection, system) = (&project.projection, &project.projection.system);
    let (sizes, workspace) = system.fourier.zip(project.workspace).expect("it is this model's");
    let ([slots, ..], [nz, ny, _], [width, height]) =
        (projection.range(), system.grid.shape(), sizes.cells);
    let chunk = plan.layout(workspace).shape[0];
    let pairs = PAIRS.min(chunk / 2);

    // A line that is too long for shared memory is shared by several blocks.
    let bytes = |length: usize| fft_bytes(length, pairs);
    let fits = |length: usize| bytes(length) <= plan.target.most_shared_bytes;
    let segments = |length: usize| (0..).map(|power| 1 << power).find(|count| fits(length / count));
    let [of_row, of_x, of_y] =
        [sizes.period, width, height].map(|length| segments(length).expect("short lines fit"));
    let transform = |function, lines: usize, length: usize, segments: usize| Launch {
        function,
        blocks: lines * segments * chunk / 2 / pairs,
        // Each has two groups of 16 points.
        threads: (length / segments * pairs / 32).next_multiple_of(32).clamp(32, 384),
        shared: bytes(length / segments),
        resident: 2,
    };
    let along_rows = transform("along_rows", slots, sizes.period, of_row);
    let (along_x, along_y) =
        (transform("along_x", ny, width, of_x), transform("along_y", width, height, of_y));
    let between =
        |function, blocks| Launch { function, blocks, threads: THREADS, shared: 0, resident: 3 };

    let files = |last| [RAYS, kernel_file!("fft.cuh"), kernel_file!("fourier.cuh"), last];
    let (instance, launches) = if projection.direction.is_forward() {
        let pack = chunk.min(4);
        let lanes = (chunk / pack).min(8);
        let packs = (chunk / pack / lanes).min(2);
        let blocks = sizes.samples().div_ceil(ACROSS * RUN)
            * slots.div_ceil(THREADS / lanes / ACROSS)
            * (chunk / (pack * lanes * packs));
        let instance = Instance::new(&files(kernel_file!("fourier_forward.cu")), THREADS, 1, 0)
            .ints(["PACK", "PACKS", "LANES", "ACROSS", "RUN"], [pack, packs, lanes, ACROSS, RUN]);
        (instance, vec![along_x, along_y, between("sample", blocks), along_rows])
    } else {
        let [across, down] = sizes.cells.map(|cells| cells / SIDE);
        let core = CORE.min(across).min(down);
        let blocks = core * core + across.div_ceil(WARPS / 2) * down.div_ceil(2);
        let instance = Instance::new(&files(kernel_file!("fourier_back.cu")), THREADS, 1, 0)
            .ints(["PACK", "SIDE", "CORE"], [chunk.div_ceil(32), SIDE, core])
            .float("RADIUS", sizes.radius);
        (instance, vec![along_rows, between("gather", blocks), along_y, along_x])
    };
    let instance = Instance { launches, rounds: Some(nz.div_ceil(chunk)), ..instance };
    let terms = CORRECTION.into_iter().enumerate();
    terms
        .fold(instance, |instance, (power, term)| {
            instance.float(&format!("CORRECTION_{power}"), term)
        })
        .ints(["CHUNK", "PAIRS", "WIDTH"], [chunk, pairs, WIDTH])
        .ints(
            ["PERIOD", "HIGHEST", "CELLS_X", "CELLS_Y"],
            [sizes.period, sizes.highest, width, height],
        )
        .ints(["ROW_SEGMENTS", "X_SEGMENTS", "Y_SEGMENTS"], [of_row, of_x, of_y])
        .float("SHAPE", SHAPE * std::f64::consts::LOG2_E)
        .float("WINDOW_END", (-SHAPE).exp())
        .float("FADE_START", FADE[0])
        .float("FADE_END", FADE[1])
}
