# Models of the fingers of God: section 5.1 and Table 7 of Chudaykin, Ivanov & Simonović (2021).
# The LasDamas spectra are not public, so the data are the model itself at the paper's values. Give `seed` for noise.
#   hpclss scan params/te_fingers_of_god.yaml priors spt_fog matter_no_b4 eft_fog matter
output: runs/te_fingers_of_god

cosmology:
  fiducial: {h: 0.7, omega_b: 0.0196, omega_cdm: 0.1029, ln10As: 3.1001, n_s: 1.0}
  vary:
    ln10As: {uniform: [2.6, 3.6]}

model: {basis: eastcoast, priors: matter}

tracers:
  matter:
    z: 0.974
    data:
      synthetic:
        observable: multipoles
        bin_width: 0.0025
        parameters: {b1: 1, c0: 3.41, c2: 10.88, b4: 370}
    covariance: {gaussian: {volume: 1.0e+11, kaiser: true}}
    range: [0.01, 0.14]
