# BOSS DR12 as in Philcox & Ivanov (2022): in each of four patches, the power spectrum's multipoles, Q0, the bispectrum's
# monopole and post-reconstruction BAO, with their joint covariance. The estimators have removed the window.
# The authors apply no Hartlap or Percival factor; for those, add --set "tracers.*.covariance.mocks=2048".
output: runs/boss_dr12_bispectrum

cosmology:
  # The distances are for Omega_m = 0.31. The amplitude only centres the emulator, and is near the one that BOSS prefers.
  fiducial: {h: 0.676, omega_b: 0.022, omega_cdm: 0.11902, ln10As: 2.75, n_s: 0.9649, m_nu: 0.06}
  vary:
    ln10As: {uniform: [1.6, 3.9]}
    h: {uniform: [0.55, 0.85]}
    omega_cdm: {uniform: [0.07, 0.17]}
    omega_b: {normal: [0.02268, 0.00038]}  # BBN

model: {basis: eastcoast, priors: boss_bispectrum}

tracers:
  NGC_z1:
    z: 0.38
    nbar: 2.857e-4
    observables:
      P:
        data: &ngc_z1 {file: "${HPCLSS_DATA}/boss_pqb/2022/boss_pk_ngc_z1.dat", columns: [k, P0, P2, P4]}
        ells: [0, 2, 4]
        range: [0.01, 0.2]
      Q0:
        data: *ngc_z1
        combine: Q0
        range: [0.2, 0.4]
      B:
        data: {file: "${HPCLSS_DATA}/boss_pqb/2022/boss_bk_ngc_z1.dat", columns: [k1, k2, k3, B0], poisson: true}
        ells: [0]
        range: [0.01, 0.08]
      BAO:
        data: {file: "${HPCLSS_DATA}/boss_pqb/2022/boss_alpha_ngc_z1.dat", columns: [qpar, qper]}
    covariance: {file: "${HPCLSS_DATA}/boss_pqb/2022/boss_cov_ngc_z1.dat", order: [P, Q0, B, BAO]}
  SGC_z1:
    z: 0.38
    nbar: 2.857e-4
    observables:
      P:
        data: &sgc_z1 {file: "${HPCLSS_DATA}/boss_pqb/2022/boss_pk_sgc_z1.dat", columns: [k, P0, P2, P4]}
        ells: [0, 2, 4]
        range: [0.01, 0.2]
      Q0:
        data: *sgc_z1
        combine: Q0
        range: [0.2, 0.4]
      B:
        data: {file: "${HPCLSS_DATA}/boss_pqb/2022/boss_bk_sgc_z1.dat", columns: [k1, k2, k3, B0], poisson: true}
        ells: [0]
        range: [0.01, 0.08]
      BAO:
        data: {file: "${HPCLSS_DATA}/boss_pqb/2022/boss_alpha_sgc_z1.dat", columns: [qpar, qper]}
    covariance: {file: "${HPCLSS_DATA}/boss_pqb/2022/boss_cov_sgc_z1.dat", order: [P, Q0, B, BAO]}
  NGC_z3:
    z: 0.61
    nbar: 2.0e-4
    observables:
      P:
        data: &ngc_z3 {file: "${HPCLSS_DATA}/boss_pqb/2022/boss_pk_ngc_z3.dat", columns: [k, P0, P2, P4]}
        ells: [0, 2, 4]
        range: [0.01, 0.2]
      Q0:
        data: *ngc_z3
        combine: Q0
        range: [0.2, 0.4]
      B:
        data: {file: "${HPCLSS_DATA}/boss_pqb/2022/boss_bk_ngc_z3.dat", columns: [k1, k2, k3, B0], poisson: true}
        ells: [0]
        range: [0.01, 0.08]
      BAO:
        data: {file: "${HPCLSS_DATA}/boss_pqb/2022/boss_alpha_ngc_z3.dat", columns: [qpar, qper]}
    covariance: {file: "${HPCLSS_DATA}/boss_pqb/2022/boss_cov_ngc_z3.dat", order: [P, Q0, B, BAO]}
  SGC_z3:
    z: 0.61
    nbar: 2.0e-4
    observables:
      P:
        data: &sgc_z3 {file: "${HPCLSS_DATA}/boss_pqb/2022/boss_pk_sgc_z3.dat", columns: [k, P0, P2, P4]}
        ells: [0, 2, 4]
        range: [0.01, 0.2]
      Q0:
        data: *sgc_z3
        combine: Q0
        range: [0.2, 0.4]
      B:
        data: {file: "${HPCLSS_DATA}/boss_pqb/2022/boss_bk_sgc_z3.dat", columns: [k1, k2, k3, B0], poisson: true}
        ells: [0]
        range: [0.01, 0.08]
      BAO:
        data: {file: "${HPCLSS_DATA}/boss_pqb/2022/boss_alpha_sgc_z3.dat", columns: [qpar, qper]}
    covariance: {file: "${HPCLSS_DATA}/boss_pqb/2022/boss_cov_sgc_z3.dat", order: [P, Q0, B, BAO]}
