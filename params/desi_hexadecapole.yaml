# With the hexadecapole: sections 5.2 and 6.2 of Lai et al. (2024).
output: runs/desi_hexadecapole

cosmology:
  fiducial: {h: 0.6736, omega_b: 0.02237, omega_cdm: 0.12, ln10As: 3.0364, n_s: 0.9649, m_nu: 0.06}
  vary:
    ln10As: {uniform: [2.0364, 4.0364]}
    h: {uniform: [0.5536, 0.7936]}
    omega_cdm: {uniform: [0.08, 0.16]}
    omega_b: {normal: [0.02237, 0.00037]}

method: full
model: {basis: westcoast, priors: boss_maxf}

tracers:
  LRG:
    z: 0.8
    data:
      file: ${HPCLSS_DATA}/desi_abacus_hex/AbacusSummit_mean_LRG.dat
      columns: [k, P0, P2, P4, modes]
      bin_width: 0.01
    covariance: &covariance
      file: ${HPCLSS_DATA}/desi_abacus_hex/Cov_matrix_LRG_ELG_QSO_kmax_0.3_deltak_0p01_Mono+Quad+Hex.txt
      block: 1
      scale: 8  # the file is for the mean of eight boxes
      mocks: 1000
    ells: [0, 2, 4]
    range: [0.02, 0.20]
  ELG:
    z: 1.1
    data:
      file: ${HPCLSS_DATA}/desi_abacus_hex/AbacusSummit_mean_ELG.dat
      columns: [k, P0, P2, P4, modes]
      bin_width: 0.01
    covariance: {<<: *covariance, block: 2}
    ells: [0, 2, 4]
    range: [0.02, 0.20]
  QSO:
    z: 1.4
    data:
      file: ${HPCLSS_DATA}/desi_abacus_hex/AbacusSummit_mean_QSO.dat
      columns: [k, P0, P2, P4, modes]
      bin_width: 0.01
    covariance: {<<: *covariance, block: 3}
    ells: [0, 2, 4]
    range: [0.02, 0.20]
