# The real sky: ΛCDM from DESI DR1's published ShapeFit and BAO results, with priors from BBN and on n_s.
output: runs/desi_dr1

cosmology:
  fiducial: {h: 0.6736, omega_b: 0.02237, omega_cdm: 0.12, ln10As: 3.0364, n_s: 0.9649, m_nu: 0.06}
  vary:
    ln10As: {uniform: [1.61, 3.91]}
    h: {uniform: [0.5, 0.9]}
    omega_cdm: {uniform: [0.05, 0.2]}
    omega_b: {normal: [0.02218, 0.00055]}
    n_s: {normal: [0.9649, 0.042]}

external:
  DESI:
    file: ${HPCLSS_DATA}/desi_dr1_shapefit/desi_dr1_shapefit_mean.txt
    covariance: ${HPCLSS_DATA}/desi_dr1_shapefit/desi_dr1_shapefit_cov.txt
