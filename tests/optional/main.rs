//! The tests that need a GPU, NVRTC or the measured scans. Each shows as ignored without them.

mod gpu;
mod measured;
mod nvrtc;
#[path = "../support/mod.rs"]
mod support;

use libtest_mimic::{Arguments, Trial};

macro_rules! trials {
    ($module:ident: $($test:ident),+ $(,)?) => {
        [$(Trial::test(concat!(stringify!($module), "::", stringify!($test)), || {
            $module::$test();
            Ok(())
        })),+]
        .map(|trial| trial.with_ignored_flag(!$module::is_available()))
    };
}

fn main() {
    let mut trials = Vec::new();
    trials.extend(trials!(gpu:
        cpu_and_gpu_agree_on_every_geometry,
        cpu_and_gpu_agree_on_large_scans,
        cpu_and_gpu_agree_on_random_scans_of_many_tiles,
        a_marker_past_two_and_four_billion_elements_lands_on_its_pixel,
        a_device_out_of_range_is_explained,
        kernels_are_cached_on_disk,
        slopes_are_measured_once_and_kept,
    ));
    trials.extend(trials!(measured:
        the_walnut_matches_its_reference_slice,
        sart_predicts_the_walnuts_views,
        the_tv_solvers_beat_sirt_on_a_quarter_of_the_walnuts_views,
        the_steel_wire_is_sharpest_at_its_center,
        angles_that_count_flats_and_darks_are_refused,
    ));
    trials.extend(trials!(nvrtc: every_kind_of_kernel_compiles));
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
