# N-body matter at z = 0: the mean of 100 Quijote boxes, with theoretical error calibrated on the data themselves.
#   hpclss scan params/quijote_matter.yaml k_max 0.08 0.10 0.12 0.14 0.16 0.20 0.25 0.30
output: runs/quijote_matter

cosmology:
  fiducial: {h: 0.6711, omega_b: 0.022068, omega_cdm: 0.120925, ln10As: 3.060922, n_s: 0.9624}
  vary:
    omega_cdm: {uniform: [0.08, 0.16]}
    h: {uniform: [0.57, 0.77]}
    n_s: {uniform: [0.76, 1.16]}
    ln10As: {uniform: [2.55, 3.55]}

model: {basis: eastcoast, priors: matter}

tracers:
  matter:
    z: 0
    data:
      file: ${HPCLSS_DATA}/quijote_fiducial_real/quijote_HR_spectra_z0.txt
      columns: [k, Pmm, _]
      bin_width: 0.006283185307
      box_size: 1000
      mocks: 100
    covariance: {gaussian: {volume: 1.0e+11}}
    range: [0.01, 0.30]

theory_error: {envelope: calibrated}
