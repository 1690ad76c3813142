# The correlation function of the LRG mocks: Table 10 of Lai et al. (2024).
output: runs/desi_xi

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
      file: ${HPCLSS_DATA}/desi_abacus_lrg_xi/xiells_jmena_mean_cubic.dat
      columns: [s, xi0, xi2]
      bin_width: 4
    covariance:
      file: ${HPCLSS_DATA}/desi_abacus_lrg_xi/xiells_jmena_cov_cubic.dat
      mocks: 1000
    ells: [0, 2]
    range: [30, 138]
