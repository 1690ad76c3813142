# Matter in real space: Table 1 of Chudaykin, Ivanov & Simonović (2021).
# The LasDamas spectra are not public, so the data are the model itself at the paper's values. Give `seed` for noise.
# For z = 0.974, set z, gamma: 0.498 and a range to 0.28. For Table 5, add theory_error: {envelope: envelope1}.
output: runs/te_matter

cosmology:
  fiducial: {h: 0.7, omega_b: 0.0196, omega_cdm: 0.1029, ln10As: 3.1001, n_s: 1.0}
  vary:
    omega_cdm: {uniform: [0.07, 0.14]}
    h: {uniform: [0.6, 0.8]}
    n_s: {uniform: [0.8, 1.2]}
    ln10As: {uniform: [2.6, 3.6]}

model: {basis: eastcoast, priors: matter}

tracers:
  matter:
    z: 0
    data:
      synthetic:
        observable: Pmm
        bin_width: 0.0025
        parameters: {gamma: 1.6}
    covariance: {gaussian: {volume: 1.0e+11}}
    range: [0.01, 0.12]
