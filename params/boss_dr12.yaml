# The real sky: the four patches of BOSS DR12 with their windows, as in Ivanov, Simonović & Zaldarriaga (2020).
# For the other basis, add --set model.basis=eastcoast. For theoretical error, --set theory_error={}.
output: runs/boss_dr12

cosmology:
  fiducial: {h: 0.676, omega_b: 0.022, omega_cdm: 0.11902, ln10As: 3.044, n_s: 0.9649, m_nu: 0.06}  # Omega_m = 0.31
  vary:
    ln10As: {uniform: [1.6, 3.9]}
    h: {uniform: [0.55, 0.85]}
    omega_cdm: {uniform: [0.07, 0.17]}
    omega_b: {normal: [0.02268, 0.00038]}  # BBN

model: {basis: westcoast}

tracers:
  NGC_z1:
    z: 0.38
    nbar: 3.0e-4
    data: {file: "${HPCLSS_DATA}/boss_dr12/ngc_z1/pk.dat", columns: [k, P0, P2, _], bin_width: 0.005}
    covariance: {file: "${HPCLSS_DATA}/boss_dr12/ngc_z1/covmat.dat", mocks: 2048}
    window: {multipoles: "${HPCLSS_DATA}/boss_dr12/ngc_z1/window.dat", r_span: [0.01, 1000]}
    range: [0.01, 0.25]
  SGC_z1:
    z: 0.38
    nbar: 3.0e-4
    data: {file: "${HPCLSS_DATA}/boss_dr12/sgc_z1/pk.dat", columns: [k, P0, P2, _], bin_width: 0.005}
    covariance: {file: "${HPCLSS_DATA}/boss_dr12/sgc_z1/covmat.dat", mocks: 2048}
    window: {multipoles: "${HPCLSS_DATA}/boss_dr12/sgc_z1/window.dat", r_span: [0.01, 1000]}
    range: [0.01, 0.25]
  NGC_z3:
    z: 0.61
    nbar: 3.0e-4
    data: {file: "${HPCLSS_DATA}/boss_dr12/ngc_z3/pk.dat", columns: [k, P0, P2, _], bin_width: 0.005}
    covariance: {file: "${HPCLSS_DATA}/boss_dr12/ngc_z3/covmat.dat", mocks: 2048}
    window: {multipoles: "${HPCLSS_DATA}/boss_dr12/ngc_z3/window.dat", r_span: [0.01, 1000]}
    range: [0.01, 0.25]
  SGC_z3:
    z: 0.61
    nbar: 3.0e-4
    data: {file: "${HPCLSS_DATA}/boss_dr12/sgc_z3/pk.dat", columns: [k, P0, P2, _], bin_width: 0.005}
    covariance: {file: "${HPCLSS_DATA}/boss_dr12/sgc_z3/covmat.dat", mocks: 2048}
    window: {multipoles: "${HPCLSS_DATA}/boss_dr12/sgc_z3/window.dat", r_span: [0.01, 1000]}
    range: [0.01, 0.25]
