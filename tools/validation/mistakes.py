"""Ordinary mistakes and what hpclss does with each: run the tests that assert it, and print the table.

    python -m tools.validation.mistakes --record

It fails if any of those tests is missing, fails or is skipped, so it needs HPCLSS_DATA and MultiNest.
"""

import argparse
import sys
from contextlib import chdir
from dataclasses import dataclass, field

import pytest

from tools import harness, pages

RIGHT = "The right result"
REFUSED = "Refused"
CAUTION = "A caution"
UNTRUSTED = "Exit status 3"


@dataclass(frozen=True)
class Case:
    """A `mistake` in a user's words, its `outcome`, and the ids of the `tests` that assert it."""

    mistake: str
    outcome: str
    tests: list[str]


def case(mistake, outcome, **names):
    """Return a case, given for each file of tests, less its `test_mistakes_` or `test_`, its tests' names or name."""
    tests = []
    for stem, own in names.items():
        file = f"tests/test_mistakes_{stem}.py"
        file = file if (harness.ROOT / file).exists() else f"tests/test_{stem}.py"
        tests += [f"{file}::test_{name}" for name in ([own] if isinstance(own, str) else own)]
    return Case(mistake, outcome, tests)


_EXPLAINS_ITSELF = "a_file_that_explains_itself_gives_the_clean_spectrum"
_NAMES_THE_CAUSE = "check_names_the_file_and_the_cause"

CASES = {
    "What an input says of itself": [
        case(
            "Boxes of another cosmology than `cosmology.fiducial`",
            f"{RIGHT}, with their own distances",
            fits="a_box_of_another_cosmology_is_fitted_with_its_own_distances",
            outputs="an_exported_mean_keeps_the_distances_of_its_boxes",
        ),
        case(
            "A suite or a file with another redshift, density, volume or distances than its tracer",
            f"{REFUSED}, beyond the [tolerances](#tolerances)",
            consistency=["a_suite_that_contradicts_its_tracer", "an_exported_covariance_and_mean_remember_their_boxes"],
            files=[
                "a_redshift_in_any_spelling_is_matched_with_the_tracer",
                "a_shot_noise_in_any_spelling_is_matched_with_the_tracer",
            ],
        ),
        case(
            "A covariance whose header gives its number of mocks, with no `mocks`",
            RIGHT,
            files=[
                "our_covariance_is_read_back_with_its_mocks_multipoles_and_bins",
                "a_number_of_mocks_in_any_spelling",
            ],
        ),
        case(
            "An lsstypes covariance with more bins than the data, or with other bins",
            f"{RIGHT}, or refused if it lacks a fitted bin",
            files="an_lsstypes_covariance_is_matched_by_its_bins",
        ),
        case(
            "Bin centres that are offset from the multiples of `bin_width`", RIGHT, files="centres_stay_where_they_are"
        ),
        case(
            "`scale: 0.1` for the mean of ten boxes, which also calibrate the theoretical error",
            RIGHT,
            fits="a_covariance_scaled_to_the_mean_of_ten_boxes_is_not_divided_again",
        ),
        case(
            "A catalogue's header with units, an empty last column, or a mass before the velocities",
            f"{RIGHT}, or refused if it is not understood",
            catalogues=[_EXPLAINS_ITSELF, _NAMES_THE_CAUSE],
        ),
        case("Velocities of any name, with no `add_rsd`", REFUSED, catalogues="velocities_of_any_name_need_add_rsd"),
        case(
            "Pair counts in finer bins than `bin_width`",
            f"{RIGHT}: they are merged as counts",
            files="pair_counts_are_merged_before_they_are_divided",
        ),
        case(
            "From Python: `columns` that contradict an array's or a data frame's own names, or a transposed table",
            REFUSED,
            files="a_wrong_array_is_named",
        ),
    ],
    "Data counted twice": [
        case(
            "A pattern that also matches backup copies or links; two mocks that agree to four digits",
            REFUSED,
            consistency=["a_copy_or_link_among_catalogues", "a_repeated_column_or_a_rounded_copy_of_a_spectrum"],
        ),
        case(
            "The same file, mocks or numbers under two tracers",
            f"{REFUSED}, unless their [joint covariance](joint-fits.md#what-is-refused) correlates them",
            consistency="two_tracers_with_the_same_data",
            joint="copies_are_refused_unless_their_covariance_correlates_them",
        ),
        case(
            "Repeated rows in a box or a survey; a copy among a survey's galaxies, randoms or caps",
            REFUSED,
            catalogues=[f"{_NAMES_THE_CAUSE}[written twice]", f"{_NAMES_THE_CAUSE}[some rows twice]"],
            surveys=["objects_that_count_twice", "repeated_randoms_are_found_when_they_are_read"],
        ),
        case(
            "Tracers that take blocks of one covariance",
            f"{RIGHT}, with the cross blocks",
            files="each_tracer_takes_its_block_and_their_cross_block",
        ),
        case(
            "An external value given twice, or also as a prior; two releases of one survey",
            REFUSED,
            consistency="external_data_given_twice",
        ),
    ],
    "Data that cannot be what they are said to be": [
        case(
            "A `box_size` that is 2% or more wrong; a catalogue that lacks its end or a slab",
            f"{REFUSED}: points must fill the box",
            catalogues=[
                "a_wrong_box_size_is_refused",
                f"{_NAMES_THE_CAUSE}[a lost end]",
                f"{_NAMES_THE_CAUSE}[a lost slab]",
                "points_may_stray_from_the_box_but_not_along_another_line_of_sight",
            ],
        ),
        case(
            "Multipoles swapped; k in 1/Mpc or s in Mpc; P in Mpc³; kP, Δ² or s²ξ; real space as multipoles",
            f"{REFUSED}, by linear theory",
            consistency=["spectra_that_cannot_be_what_they_are_said_to_be", "correlation_functions_that_cannot_be"],
        ),
        case("A column of errors named as the data", REFUSED, files="a_column_of_errors_is_not_taken_for_the_data"),
        case(
            "Shot noise left in",
            f"{REFUSED}; a caution if only an analytic covariance shows it",
            consistency=["shot_noise_left_in", "the_covariance_shows_shot_noise_left_in_a_dense_tracer"],
        ),
        case("Another tracer's mocks, as calibration or covariance", REFUSED, consistency="mocks_of_another_tracer"),
        case(
            "A bispectrum in Mpc⁶ or of the wrong sign; B2 as B0",
            f"{REFUSED}, by the tree level. One that is far too weak gives a caution",
            consistency="a_bispectrum_that_cannot_be_the_monopole",
        ),
        case(
            "Published D_M and D_H swapped, or not over r_d; h for H0, Ω for ω, or r_d in Mpc/h",
            REFUSED,
            external=["bao_files[DM for DH]", "bao_files[Mpc]", "a_value_in_another_convention"],
        ),
        case(
            "A window that is transposed, or has the wrong units or a factor over 1.4",
            REFUSED,
            files="a_window_that_cannot_be_one_is_refused",
        ),
        case(
            "A window with a factor of 1.07 to 1.4, either way; one that is missing, or that the estimator removed",
            CAUTION,
            files="a_window_of_another_normalisation_gives_a_caution",
            consistency="a_window_that_is_missing_or_needless",
        ),
        case(
            "A `b1` too high for the mock generator",
            REFUSED,
            catalogues="a_bias_that_the_generator_cannot_give_is_refused",
        ),
    ],
    "Covariances": [
        case(
            "A matrix in k-major order; a correlation or precision matrix; standard deviations for variances",
            f"{REFUSED}, by the Gaussian covariance",
            consistency="matrices_that_are_not_the_covariance",
        ),
        case(
            "A correlation or precision matrix for BAO or supernovae; BAO rows in another order than their matrix",
            REFUSED,
            external=[
                *(f"bao_files[{name}]" for name in ("precision", "correlation", "sorted")),
                "supernovae_with_a_correlation_matrix",
            ],
        ),
        case(
            "A volume in (Gpc/h)³; errors far smaller than the data's boxes allow",
            REFUSED,
            consistency=[
                "volumes_in_other_units",
                "a_file_with_the_covariance_of_a_larger_box",
                "the_box_size_of_a_file_counts_as_that_of_a_suite",
                "errors_far_smaller_than_the_noise_of_the_mocks",
            ],
        ),
        case(
            "An `nbar` ten times too high or too low",
            f"{REFUSED}, by the shot noise that the variances show",
            consistency=[
                "a_density_far_from_that_of_the_covariance",
                "a_wrong_density_or_noise_left_in_the_desi_mocks",
            ],
        ),
        case(
            "The same, with a Gaussian covariance",
            f"{CAUTION} from the scatter of ten or more mocks in the data, or from a high χ²",
            consistency="the_scatter_of_the_data_judges_the_density_of_a_gaussian_covariance",
            fits="a_density_too_high_for_a_gaussian_covariance_shows_in_chi2",
        ),
        case(
            "Another tracer's covariance or `block`",
            f"{REFUSED}, by its shot noise, or for boxes by its correlation of P0 with P2",
            consistency=[
                "the_covariance_of_another_desi_tracer",
                "a_box_with_the_covariance_of_another_bias",
                "two_blocks_of_a_joint_file_exchanged",
            ],
        ),
        case(
            "Too few mocks, such as 84 for 76 values",
            f"{REFUSED}, saying how many mocks or values would do",
            consistency=["84_mocks_for_76_values", "too_few_mocks"],
        ),
    ],
    "Fits, outputs and the parameter file": [
        case(
            "An impossible χ², or a best fit that a prior's bound holds",
            f"{UNTRUSTED}. The report shows residuals that add up to χ², and every envelope",
            cautions=[
                "a_misfit_is_stored_and_exits_3_every_time",
                "a_best_fit_on_a_bound_is_not_trusted",
                "the_report_shows_all_of_chi2_and_of_the_error",
            ],
        ),
        case(
            "Runs that disagree, a failed check of the evidence, a noisy integral, or a calibration that does not fit",
            CAUTION,
            cautions=[
                "runs_that_disagree_are_cautioned",
                "the_command_line_prints_r_minus_1",
                "a_failed_evidence_check_and_a_noisy_integral_are_cautioned",
                "a_calibration_that_is_noisier_than_it_says_is_cautioned",
            ],
        ),
        case("An `output` that would write over an input", REFUSED, outputs="an_input_is_never_written_over_or_moved"),
        case(
            "A change to the code or to classy",
            f"{RIGHT}: only what that code made is redone",
            outputs=["a_change_to_the_code_redoes_only_what_that_code_made", "another_classy_redoes_the_fit"],
        ),
        case(
            "A file changed at the same size and time, or moved, or touched",
            f"{RIGHT}: it is measured again only if it changed",
            catalogues="a_catalogue_is_known_by_its_contents",
            outputs="moved_or_touched_files_keep_their_spectra_and_their_posterior",
        ),
        case(
            "Exports from an earlier run, or a deleted `theory_error.json`",
            f"{RIGHT}: they are written again",
            outputs=["exports_follow_a_later_fit_and_the_old_ones_are_kept", "a_deleted_calibration_comes_back"],
        ),
        case("`010` or `0200`", f"{RIGHT}: 10 and 200", files="numbers_are_those_of_yaml_1_2"),
        case(
            "`select: 1:8`; a key with no value, such as `h:`, or `theory_error:` beside a `calibration`",
            f"{REFUSED}. `--set theory_error=null` gives a sharp cut",
            files=[
                "numbers_are_those_of_yaml_1_2",
                "a_forgotten_value_is_refused",
                "a_sharp_cut_and_a_removal_can_still_be_asked_for",
            ],
        ),
    ],
    "Ordinary files": [
        case(
            "gzip; any line ends, or none at the end; names in any letter case; columns of text",
            RIGHT,
            catalogues=_EXPLAINS_ITSELF,
            files="tables_as_users_have_them",
        ),
        case(
            "An HDF5 file that has a user block, is open already, or holds both galaxies and randoms",
            RIGHT,
            catalogues=[f"{_EXPLAINS_ITSELF}[user block]", "an_hdf5_file_may_be_open_already"],
            surveys="one_file_may_hold_galaxies_and_randoms",
        ),
        case(
            "Files as lsstypes, pycorr and pypower write them",
            RIGHT,
            files=["the_files_of_lsstypes_give_the_control", "the_files_of_pycorr_and_pypower_are_read"],
        ),
        case(
            "Columns of errors as the covariance; `columns` that name only the leading ones",
            RIGHT,
            files=["columns_of_errors_give_a_diagonal_covariance", "columns_may_name_only_the_leading_ones"],
        ),
        case(
            "A number in brackets, such as `(89.03)`",
            f"{REFUSED}, with its line",
            catalogues=f"{_NAMES_THE_CAUSE}[brackets]",
            files="tables_as_users_have_them",
        ),
    ],
}


def all_cases():
    return [each for cases in CASES.values() for each in cases]


def is_named(test, name):
    """Say whether `name` is the id of a test, or of the function that it is one parametrisation of."""
    return name in (test, test.partition("[")[0])


def render():
    """Return the tables in Markdown."""
    paragraphs = []
    for kind, cases in CASES.items():
        rows = [(each.mistake, each.outcome) for each in cases]
        paragraphs += [f"### {kind}", pages.table(["Mistake", "Outcome"], rows)]
    return "\n\n".join(paragraphs)


@dataclass
class _Outcomes:
    """A plugin of pytest that keeps only the `wanted` tests, and notes whether each `passed`."""

    wanted: set
    passed: dict = field(default_factory=dict)

    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if any(is_named(item.nodeid, name) for name in self.wanted)]

    def pytest_runtest_logreport(self, report):
        self.passed[report.nodeid] = report.passed and self.passed.get(report.nodeid, True)

    def confirm(self, name):
        """Say whether there are tests of this name, and all of them passed."""
        outcomes = [passed for test, passed in self.passed.items() if is_named(test, name)]
        return bool(outcomes) and all(outcomes)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    pages.add_record_option(parser, "consistency")
    arguments = parser.parse_args()
    outcomes = _Outcomes({name for each in all_cases() for name in each.tests})
    files = sorted({name.partition("::")[0] for name in outcomes.wanted})
    with chdir(harness.ROOT):
        pytest.main(["--quiet", "--numprocesses=0", *files], plugins=[outcomes])
    if unconfirmed := sorted(name for name in outcomes.wanted if not outcomes.confirm(name)):
        sys.exit("\n".join(["These tests are missing, failed or were skipped:", *unconfirmed]))
    print(f"{render()}\n\n{len(outcomes.passed)} tests confirm these {len(all_cases())} rows.")
    if arguments.record:
        pages.record("consistency", "mistakes", render(), harness.command_line(parser, arguments))


if __name__ == "__main__":
    main()
