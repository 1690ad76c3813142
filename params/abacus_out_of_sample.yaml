# Theoretical error out of sample: calibrated on 12 Abacus LRG boxes, and applied to the mean of the other 13.
# For coverage over single boxes: hpclss scan params/abacus_out_of_sample.yaml mock 1-25
output: runs/abacus_out_of_sample

cosmology:
  fiducial: {h: 0.6736, omega_b: 0.02237, omega_cdm: 0.12, ln10As: 3.0364, n_s: 0.9649, m_nu: 0.06}
  vary:
    ln10As: {uniform: [2.0364, 4.0364]}
    h: {uniform: [0.5536, 0.7936]}
    omega_cdm: {uniform: [0.08, 0.16]}
    omega_b: {normal: [0.02237, 0.00037]}

model: {basis: westcoast, priors: boss_maxf}

suites:
  abacus:
    box_size: 2000
    spectra:
      bin_width: 0.005
      tables:
        k: ${HPCLSS_DATA}/desi_abacus_lrg_pk/abacus25/k.txt
        P0: ${HPCLSS_DATA}/desi_abacus_lrg_pk/abacus25/Pk_0.txt
        P2: ${HPCLSS_DATA}/desi_abacus_lrg_pk/abacus25/Pk_2.txt
  ezmock:
    box_size: 2000
    spectra:
      bin_width: 0.005
      tables:
        k: ${HPCLSS_DATA}/desi_abacus_lrg_pk/ezmock1000/k.txt
        P0: ${HPCLSS_DATA}/desi_abacus_lrg_pk/ezmock1000/Pk_0.txt
        P2: ${HPCLSS_DATA}/desi_abacus_lrg_pk/ezmock1000/Pk_2.txt

tracers:
  LRG:
    z: 0.8
    data: {suite: abacus, select: 13-25}
    calibration: {suite: abacus, select: 1-12}
    covariance: {suite: ezmock}
    ells: [0, 2]
    range: [0.02, 0.30]

theory_error: {envelope: calibrated}
