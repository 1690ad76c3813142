# From nothing to a posterior, on mocks that hpclss makes itself: three tracers, fitted with theoretical error.
output: runs/demo

cosmology:
  fiducial: {h: 0.6736, omega_b: 0.02237, omega_cdm: 0.12, ln10As: 3.0364, n_s: 0.9649, m_nu: 0.06}
  vary:
    ln10As: {uniform: [2.0364, 4.0364]}
    h: {uniform: [0.5536, 0.7936]}
    omega_cdm: {uniform: [0.08, 0.16]}
    omega_b: {normal: [0.02237, 0.00037]}

method: full
model: {basis: westcoast}

suites:
  lrg: {generate: {count: 150, seed: 1, b1: 2.0}, box_size: 1000, bin_width: 0.015, k_max: 0.24}
  elg: {generate: {count: 150, seed: 2, b1: 1.25}, box_size: 1000, bin_width: 0.015, k_max: 0.24}
  qso: {generate: {count: 150, seed: 3, b1: 2.15}, box_size: 1000, bin_width: 0.015, k_max: 0.24}

# The first mock is the data. The others give the covariance and calibrate the theoretical error.
tracers:
  LRG:
    z: 0.8
    nbar: 5.0e-4
    data: {suite: lrg, select: 1}
    calibration: {suite: lrg, select: 2-150}
    covariance: {suite: lrg, select: 2-150}
    ells: [0, 2]
    range: [0.015, 0.24]
  ELG:
    z: 1.1
    nbar: 1.0e-3
    data: {suite: elg, select: 1}
    calibration: {suite: elg, select: 2-150}
    covariance: {suite: elg, select: 2-150}
    ells: [0, 2]
    range: [0.015, 0.24]
  QSO:
    z: 1.4
    nbar: 1.3e-4
    data: {suite: qso, select: 1}
    calibration: {suite: qso, select: 2-150}
    covariance: {suite: qso, select: 2-150}
    ells: [0, 2]
    range: [0.015, 0.24]

theory_error: {envelope: calibrated}
sampler: {seed: 1}  # MultiNest where its library loads, else emcee
