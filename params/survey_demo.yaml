# From nothing to a posterior, on a survey: mocks are cut to the sky, measured with their randoms, and fitted through
# their window with the Gaussian covariance of their geometry. docs/survey-measurement.md shows real catalogues.
output: runs/survey_demo

cosmology:
  fiducial: {h: 0.6736, omega_b: 0.02237, omega_cdm: 0.12, ln10As: 3.0364, n_s: 0.9649, m_nu: 0.06}
  vary:
    ln10As: {uniform: [1.5, 4.5]}
    h: {uniform: [0.5, 0.9]}
    omega_cdm: {uniform: [0.06, 0.22]}
    omega_b: {normal: [0.02237, 0.00037]}

suites:
  lrg:
    generate: {count: 25, seed: 1, b1: 2.0}
    box_size: 1500
    cut_sky:
      footprint: {ra: [150, 205], dec: [-25, 25]}
      nz: [[0.4, 3.0e-4], [0.5, 4.0e-4], [0.6, 3.0e-4]]
    bin_width: 0.01
    k_max: 0.2

# Mock 1 is the data. The others calibrate the theoretical error.
tracers:
  LRG:
    z: 0.5
    nbar: 3.0e-4
    data: {suite: lrg, select: 1}
    calibration: {suite: lrg, select: 2-25}
    covariance: {survey: true}
    ells: [0, 2]
    range: [0.02, 0.2]

theory_error: {envelope: calibrated}
sampler: {seed: 1}
