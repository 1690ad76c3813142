# Models of the fingers of God on N-body matter: box 8 of the Quijote Latin hypercube, at z = 1.
#   hpclss scan params/quijote_fingers_of_god.yaml priors spt_fog matter_no_b4 eft_fog matter
output: runs/quijote_fingers_of_god

cosmology:
  fiducial: {h: 0.6429, omega_b: 0.022691, omega_cdm: 0.110191, ln10As: 2.9323, n_s: 1.0531}  # sigma8 = 0.7509
  vary:
    ln10As: {uniform: [2.4, 3.6]}

model: {basis: eastcoast, priors: matter}

suites:
  axes:  # three lines of sight through one box
    box_size: 1000
    spectra:
      files: ${HPCLSS_DATA}/quijote_lh_rsd/dir8/Pk_m_RS?_z=1.txt
      columns: [k, P0, P2, P4]
      bin_width: 0.006283185307

tracers:
  matter:
    z: 1
    data: {suite: axes}
    covariance: {gaussian: {volume: 1.0e+9, kaiser: true}}
    range: [0.02, 0.20]
