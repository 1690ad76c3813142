# The mass of one neutrino species, from DESI DR2's BAO and Planck's compressed CMB.
output: runs/desi_dr2_neutrinos

cosmology:
  fiducial: {H0: 67.36, omega_b: 0.02237, omega_cdm: 0.12, ln10As: 3.0364, n_s: 0.9649, m_nu: 0.06, N_eff: 3.044}
  vary:
    H0: {uniform: [50, 90]}
    omega_b: {uniform: [0.02, 0.025]}
    omega_cdm: {uniform: [0.08, 0.16]}
    m_nu: {uniform: [0, 1]}

external:
  BAO:
    file: ${HPCLSS_DATA}/external/desi_dr2_bao_mean.txt
    covariance: ${HPCLSS_DATA}/external/desi_dr2_bao_cov.txt
  CMB:
    file: ${HPCLSS_DATA}/external/planck_pr4_compressed.txt
    quantities: [theta_star_rad, omega_b, omega_bc]
