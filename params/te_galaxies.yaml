# Galaxies in real space: P_gg in Table 3 of Chudaykin, Ivanov & Simonović (2021).
# The LasDamas spectra are not public, so the data are the model itself at the paper's values. Give `seed` for noise.
output: runs/te_galaxies

cosmology:
  fiducial: {h: 0.7, omega_b: 0.0196, omega_cdm: 0.1029, ln10As: 3.1001, n_s: 1.0}
  vary:
    omega_cdm: {uniform: [0.07, 0.14]}
    h: {uniform: [0.6, 0.8]}
    n_s: {uniform: [0.8, 1.2]}
    ln10As: {uniform: [1.6, 4.1]}

model: {basis: eastcoast, priors: galaxies}

tracers:
  LRG:
    z: 0.342
    nbar: 9.4423e-5
    data:
      synthetic:
        observable: Pgg
        bin_width: 0.0025
        parameters: {b1: 2.26, b2: 0.17, bG2: -0.326, bGamma3: 0.66, Rstar2: 3.46}
    covariance: {gaussian: {volume: 1.0e+11}}
    range: [0.01, 0.3]
