//! The tests that need a GPU, NVRTC, a C compiler, Python's file libraries or the measured scans.
//! Each shows as ignored without them.

mod factors;
mod faults;
mod formats;
mod gpu;
mod gpu_arrays;
mod machines;
mod measured;
mod nvrtc;
#[path = "../support/mod.rs"]
mod support;

use std::sync::{PoisonError, RwLock};

use libtest_mimic::{Arguments, Trial};

/// Tests `read` this, unless one needs the GPU to itself and so must `write`.
static GPU: RwLock<()> = RwLock::new(());

macro_rules! trials {
    ($module:ident: $($test:ident),+ $(,)?) => {
        trials!(read, $module: $($test),+)
    };
    ($lock:ident, $module:ident: $($test:ident),+ $(,)?) => {
        [$(Trial::test(concat!(stringify!($module), "::", stringify!($test)), || {
            let _turn = GPU.$lock().unwrap_or_else(PoisonError::into_inner);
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
        cpu_and_gpu_agree_on_large_scans_by_the_other_models,
        cpu_and_gpu_agree_on_random_scans_of_many_tiles,
        a_marker_past_two_and_four_billion_elements_lands_on_its_pixel,
        a_device_out_of_range_is_explained,
        kernels_are_cached_on_disk,
        a_kernel_cache_that_cannot_be_written_gets_a_warning,
        slopes_are_measured_once_and_kept,
    ));
    trials.extend(trials!(gpu_arrays:
        arrays_of_any_strides_are_read_and_written,
        a_queued_run_gives_the_bits_of_one_from_the_host,
        a_job_takes_and_gives_device_memory,
    ));
    trials.extend(trials!(factors:
        large_matrices_leave_small_residuals,
        a_normal_matrix_of_over_two_billion_entries_is_solved,
        a_missing_library_stops_only_what_needs_it,
    ));
    trials.extend(trials!(measured:
        the_walnut_matches_its_reference_slice,
        sart_predicts_the_walnuts_views,
        the_tv_solvers_beat_sirt_on_a_quarter_of_the_walnuts_views,
        the_steel_wire_is_sharpest_at_its_center,
        angles_that_count_flats_and_darks_are_refused,
        the_tooth_matches_its_reference_slice,
        the_direct_methods_match_the_tooths_reference_slice,
        the_tooths_rings_fade,
        a_job_from_rust_gives_the_command_lines_bits,
        centers_are_found_within_three_quarters_of_a_pixel,
        the_nexus_file_is_understood_and_needs_its_frames,
        the_vendors_headers_give_their_distances,
        the_zeiss_file_gives_its_views_and_pixel,
        clean_scans_raise_no_alarm,
        a_dead_column_does_not_attract_the_walnuts_center,
        gentle_cleaning_spares_the_steel_wire,
    ));
    trials.extend(trials!(faults:
        data_exchange_settings_give_the_clean_files_volume,
        nexus_flips_units_and_distances_are_understood,
    ));
    trials.extend(trials!(formats:
        every_kind_of_file_reads_as_the_same_array,
        other_libraries_read_every_output,
        a_tiff_of_over_4_gib_is_stored_as_imagej_stores_it,
    ));
    trials.extend(trials!(machines:
        a_driver_for_cuda_12_0_runs_and_an_older_one_is_refused,
        the_nvrtc_suits_the_driver_and_the_card,
        a_run_goes_on_if_nothing_can_be_pinned,
        a_card_with_48_kib_of_shared_memory_gets_kernels_that_fit,
    ));
    trials.extend(trials!(nvrtc: every_kind_of_kernel_compiles));
    trials.extend(trials!(write, gpu: a_run_takes_no_more_memory_than_its_budget));
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
