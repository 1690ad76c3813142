# Two tracers of one volume: the LRGs and ELGs of eBOSS DR16 and their cross-spectrum, as in Zhao et al. (2024).
# The ELGs are fitted by their chained multipoles, which have no part from the angular systematics at mu = 0.
output: runs/eboss_lrg_elg

cosmology:
  fiducial: {h: 0.6777, omega_b: 0.02214, omega_cdm: 0.11827, ln10As: 3.06, n_s: 0.965, m_nu: 0.06}  # Omega_m = 0.3071
  vary:
    ln10As: {uniform: [1.6, 3.9]}
    h: {uniform: [0.5, 0.9]}
    omega_cdm: {uniform: [0.05, 0.25]}
    omega_b: {normal: [0.02268, 0.00038]}  # BBN

model:
  basis: westcoast
  kr: 0.25
  priors: boss_maxf
  nuisance: {b3: {normal: [0, 4]}, cr1: {normal: [0, 4]}, cr2: {normal: [0, 4]}, N_mono: 0}
  jeffreys: true

tracers:  # the priors on the noise are twice 1/nbar; for a cross-spectrum, twice the mean of its tracers'
  NGC_LRG:
    z: 0.696
    data: {file: "${HPCLSS_DATA}/eboss_lrg_elg/NGC_LRG_P.txt", bin_width: 0.01}
    window: {multipoles: "${HPCLSS_DATA}/eboss_lrg_elg/win_NGC_LRG.txt"}
    ells: [0, 2, 4]
    range: [0.02, 0.2]
    covariance: &ngc
      file: ${HPCLSS_DATA}/eboss_lrg_elg/cov_NGC_L024E02X024_PQP.txt
      order: [NGC_LRG, NGC_ELG, NGC_X]
      mocks: 1000
    nuisance: {N0: &ngc_lrg {normal: [0, 44400]}, N_quad: *ngc_lrg}
  NGC_ELG:
    z: 0.849
    data: {file: "${HPCLSS_DATA}/eboss_lrg_elg/NGC_ELG_P.txt", bin_width: 0.01}
    window: {multipoles: "${HPCLSS_DATA}/eboss_lrg_elg/win_NGC_ELG.txt"}
    combine: chained
    range: [0.03, 0.2]
    covariance: *ngc
    nuisance: {N0: &ngc_elg {normal: [0, 8700]}, N_quad: *ngc_elg}
  NGC_X:
    cross: [NGC_LRG, NGC_ELG]
    z: 0.763
    data: {file: "${HPCLSS_DATA}/eboss_lrg_elg/NGC_X_P.txt", bin_width: 0.01}
    window: {multipoles: "${HPCLSS_DATA}/eboss_lrg_elg/win_NGC_X.txt"}
    ells: [0, 2, 4]
    range: [0.02, 0.2]
    covariance: *ngc
    nuisance: {N0: &ngc_x {normal: [0, 26600]}, N_quad: *ngc_x}
  SGC_LRG:
    z: 0.705
    data: {file: "${HPCLSS_DATA}/eboss_lrg_elg/SGC_LRG_P.txt", bin_width: 0.01}
    window: {multipoles: "${HPCLSS_DATA}/eboss_lrg_elg/win_SGC_LRG.txt"}
    ells: [0, 2, 4]
    range: [0.02, 0.2]
    covariance: &sgc
      file: ${HPCLSS_DATA}/eboss_lrg_elg/cov_SGC_L024E02X024_PQP.txt
      order: [SGC_LRG, SGC_ELG, SGC_X]
      mocks: 1000
    nuisance: {N0: &sgc_lrg {normal: [0, 33900]}, N_quad: *sgc_lrg}
  SGC_ELG:
    z: 0.841
    data: {file: "${HPCLSS_DATA}/eboss_lrg_elg/SGC_ELG_P.txt", bin_width: 0.01}
    window: {multipoles: "${HPCLSS_DATA}/eboss_lrg_elg/win_SGC_ELG.txt"}
    combine: chained
    range: [0.03, 0.2]
    covariance: *sgc
    nuisance: {N0: &sgc_elg {normal: [0, 8000]}, N_quad: *sgc_elg}
  SGC_X:
    cross: [SGC_LRG, SGC_ELG]
    z: 0.774
    data: {file: "${HPCLSS_DATA}/eboss_lrg_elg/SGC_X_P.txt", bin_width: 0.01}
    window: {multipoles: "${HPCLSS_DATA}/eboss_lrg_elg/win_SGC_X.txt"}
    ells: [0, 2, 4]
    range: [0.02, 0.2]
    covariance: *sgc
    nuisance: {N0: &sgc_x {normal: [0, 20900]}, N_quad: *sgc_x}
