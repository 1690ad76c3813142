# The DESI AbacusSummit mocks (Lai et al. 2024): LRG + ELG + QSO to k = 0.30 h/Mpc with theoretical error.
# docs/data.md says where to get the files. For a sharp cut, add --set theory_error=null.
output: runs/desi_abacus

cosmology:
  fiducial: {h: 0.6736, omega_b: 0.02237, omega_cdm: 0.12, ln10As: 3.0364, n_s: 0.9649, m_nu: 0.06}
  vary:
    ln10As: {uniform: [2.0364, 4.0364]}
    h: {uniform: [0.5536, 0.7936]}
    omega_cdm: {uniform: [0.08, 0.16]}
    omega_b: {normal: [0.02237, 0.00037]}

method: full
model: {basis: westcoast, priors: boss_maxf}

# Each data file is the mean of 25 boxes, fitted with one box's covariance. It also calibrates the theoretical error.
tracers:
  LRG:
    z: 0.8
    nbar: 1.002e-3
    data: &LRG
      file: ${HPCLSS_DATA}/desi_abacus/abacus_cubic_LRG_mean_ell02_data.txt
      columns: [k, P0, P2]
      bin_width: 0.005
      box_size: 2000
    calibration: {<<: *LRG, mocks: 25}
    covariance:
      file: ${HPCLSS_DATA}/desi_abacus/abacus_cubic_LRG_covariance_V25.txt
      scale: 25  # this file alone is for the mean
      mocks: 1000
    ells: [0, 2]
    range: [0.02, 0.30]
  ELG:
    z: 1.1
    nbar: 2.836e-3
    data: &ELG
      file: ${HPCLSS_DATA}/desi_abacus/abacus_cubic_ELG_mean_ell02.txt
      columns: [k, P0, P2]
      bin_width: 0.005
      box_size: 2000
    calibration: {<<: *ELG, mocks: 25}
    covariance:
      file: ${HPCLSS_DATA}/desi_abacus/abacus_cubic_ELG_covariance_V1.txt
      mocks: 1000
    ells: [0, 2]
    range: [0.02, 0.30]
  QSO:
    z: 1.4
    nbar: 1.268e-4
    data: &QSO
      file: ${HPCLSS_DATA}/desi_abacus/abacus_cubic_QSO_mean_ell02.txt
      columns: [k, P0, P2]
      bin_width: 0.005
      box_size: 2000
    calibration: {<<: *QSO, mocks: 25}
    covariance:
      file: ${HPCLSS_DATA}/desi_abacus/abacus_cubic_QSO_covariance_ell02_V1.txt
      mocks: 1000
    ells: [0, 2]
    range: [0.02, 0.30]

theory_error: {envelope: calibrated}
sampler: {seed: 1}  # MultiNest where its library loads, else emcee
