output: results
cosmology:
  fiducial: {h: 0.68, omega_b: 0.022, omega_cdm: 0.12, ln10As: 3.0, n_s: 0.96}
  vary: {ln10As: {uniform: [1.5, 4.5]}}
suites:
  boxes: {generate: {count: 8, seed: 1, b1: 1.8}, box_size: 500, bin_width: 0.02, k_max: 0.24, ells: [0, 2]}
tracers:
  LRG:
    z: 0.8
    nbar: 5.0e-4
    data: {suite: boxes, select: 1}
    calibration: {suite: boxes, select: 2-8}
    covariance: {gaussian: {volume: 1.25e+8}}
    range: [0.02, 0.24]
theory_error: {envelope: calibrated}
sampler: {runs: 2, live_points: 50}
