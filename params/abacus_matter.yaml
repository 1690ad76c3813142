# N-body matter at z = 1.1: one AbacusSummit box, with theoretical error calibrated on the data themselves.
output: runs/abacus_matter

cosmology:
  fiducial: {h: 0.6736, omega_b: 0.02237, omega_cdm: 0.12, ln10As: 3.0364, n_s: 0.9649, m_nu: 0.06}
  vary:
    omega_cdm: {uniform: [0.08, 0.16]}
    h: {uniform: [0.57, 0.77]}
    n_s: {uniform: [0.76, 1.16]}
    ln10As: {uniform: [2.55, 3.55]}

model: {basis: eastcoast, priors: matter}

tracers:
  matter:
    z: 1.1
    data:
      file: ${HPCLSS_DATA}/abacus_real/base_c000_ph000_z1.1/power_nfft2048.csv
      columns: [k_min, k_max, k, Pmm, modes]
      bin_width: 0.006283185307
      box_size: 2000
    covariance: {gaussian: {volume: 8.0e+9}}
    range: [0.01, 0.30]

theory_error: {envelope: calibrated}
