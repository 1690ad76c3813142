# DESI DR1's baseline (DESI 2024 V and VII): P0, P2 and post-reconstruction BAO of six samples, with the Lyman-α BAO,
# in ΛCDM with priors from BBN and on n_s. docs/data.md says where to download the files.
output: runs/desi_dr1_full_shape

cosmology:
  fiducial: {H0: 67.36, omega_b: 0.02237, omega_cdm: 0.12, ln10As: 3.0364, n_s: 0.9649, m_nu: 0.06, N_eff: 3.044}
  vary:
    ln10As: {uniform: [1.61, 3.91]}
    H0: {uniform: [20, 100]}
    omega_cdm: {uniform: [0.01, 0.99]}
    omega_b: {normal: [0.02218, 0.00055]}
    n_s: {normal: [0.9649, 0.042]}

model: {basis: westcoast, resummation: wiggle, priors: desi}

tracers:
  BGS:
    desi: ${HPCLSS_DATA}/desi_dr1/likelihood_spectrum-poles-rotated+bao-recon_syst-rotation-hod-photo_BGS_BRIGHT-21.5_GCcomb_z0.1-0.4_thetacut0.05.h5
    range: [0.02, 0.2]
  LRG1:
    desi: ${HPCLSS_DATA}/desi_dr1/likelihood_spectrum-poles-rotated+bao-recon_syst-rotation-hod-photo_LRG_GCcomb_z0.4-0.6_thetacut0.05.h5
    range: [0.02, 0.2]
  LRG2:
    desi: ${HPCLSS_DATA}/desi_dr1/likelihood_spectrum-poles-rotated+bao-recon_syst-rotation-hod-photo_LRG_GCcomb_z0.6-0.8_thetacut0.05.h5
    range: [0.02, 0.2]
  LRG3:
    desi: ${HPCLSS_DATA}/desi_dr1/likelihood_spectrum-poles-rotated+bao-recon_syst-rotation-hod-photo_LRG_GCcomb_z0.8-1.1_thetacut0.05.h5
    range: [0.02, 0.2]
  ELG2:
    desi: ${HPCLSS_DATA}/desi_dr1/likelihood_spectrum-poles-rotated+bao-recon_syst-rotation-hod-photo_ELG_LOPnotqso_GCcomb_z1.1-1.6_thetacut0.05.h5
    range: [0.02, 0.2]
  QSO:
    desi: ${HPCLSS_DATA}/desi_dr1/likelihood_spectrum-poles-rotated+bao-recon_syst-rotation-hod-photo_QSO_GCcomb_z0.8-2.1_thetacut0.05.h5
    range: [0.02, 0.2]

external:
  Lya:
    file: ${HPCLSS_DATA}/desi_dr1/likelihood_bao_syst_Lya_GCcomb_z1.8-4.2.h5
