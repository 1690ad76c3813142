"""Write noiseless data in the layouts and sizes of DESI DR1's likelihoods, DES-Y5's supernovae and Planck's CMB."""

from dataclasses import dataclass

import h5py
import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtr

import hpclss
from hpclss.config.desi import DESI_FIDUCIAL
from hpclss.cosmology.boltzmann import solve
from hpclss.covariance.gaussian import power_covariance

EDGES = 0.005 * np.arange(4, 41)
BINS = np.column_stack([EDGES[:-1], EDGES[1:]])
CENTRES = BINS.mean(axis=1)
THEORY_K = 0.001 * np.arange(1, 350)
LYMAN_ALPHA_Z = 2.33
SUPERNOVAE = 1829


@dataclass(frozen=True)
class Sample:
    """One of DESI's samples, with a volume in (Gpc/h)³, a shot noise and BAO errors that are roughly its own."""

    target: str
    redshifts: str
    z: float
    b1: float
    volume: float
    shot_noise: float
    bao_errors: dict

    def file_name(self, form):
        return (
            f"likelihood_spectrum-poles-rotated+bao-recon_{form}_{self.target}_GCcomb_z{self.redshifts}_thetacut0.05.h5"
        )


SAMPLES = {
    "BGS": Sample("BGS_BRIGHT-21.5", "0.1-0.4", 0.29536, 1.65, 0.7, 5700, {"qiso": 0.019}),
    "LRG1": Sample("LRG", "0.4-0.6", 0.50963, 1.9, 1.1, 5100, {"qpar": 0.028, "qper": 0.018}),
    "LRG2": Sample("LRG", "0.6-0.8", 0.70580, 2.05, 1.8, 5200, {"qpar": 0.030, "qper": 0.018}),
    "LRG3": Sample("LRG", "0.8-1.1", 0.91859, 2.2, 3.5, 9600, {"qpar": 0.023, "qper": 0.015}),
    "ELG2": Sample("ELG_LOPnotqso", "1.1-1.6", 1.31707, 1.4, 7.0, 10700, {"qpar": 0.030, "qper": 0.025}),
    "QSO": Sample("QSO", "0.8-2.1", 1.49050, 2.2, 25.0, 47000, {"qiso": 0.026}),
}


def window():
    """Return a window that smooths each bin over 0.003 h/Mpc and mixes the multipoles, shape (72, 1047)."""
    smoothing = np.diff(ndtr((EDGES[:, None] - THEORY_K) / 0.003), axis=0)
    smoothing /= smoothing.sum(axis=1, keepdims=True)
    return np.kron([[0.96, 0.01, 0.002], [0.05, 0.95, 0.02]], smoothing)


def multipoles(sample, truth, fiducial):
    """Return P0, P2 and P4 at `THEORY_K` where every parameter of DESI's but b1 is 0, the centre of its prior."""
    model = hpclss.Model(THEORY_K, basis="westcoast", resummation="wiggle")
    biases = {"b1": sample.b1, "b2": 1.0, "b3": 1.0, "b4": sample.b1 - 1}
    return model(truth.spectrum(sample.z), biases, *truth.distortion(fiducial, sample.z))


def distances(theory, z):
    """Return D_H, D_M and D_V over r_d, by the name of the BAO parameter that is relative to each."""
    row = theory.redshifts.tolist().index(z)
    along = 2997.92458 / theory.expansion_rate[row] / theory.r_drag
    across = theory.distance[row] / theory.r_drag
    return {"qpar": along, "qper": across, "qiso": np.cbrt(z * along * across**2)}


def bao_covariance(errors):
    correlation = np.array([[1, -0.43], [-0.43, 1]])[: len(errors), : len(errors)]
    return correlation * np.outer(list(errors.values()), list(errors.values()))


def joint_covariance(sample, poles):
    """Return the Gaussian covariance of P0 and P2 with neighbouring bins correlated, and then the BAO parameters."""
    power = np.array([np.interp(CENTRES, THEORY_K, pole) for pole in poles])
    power[0] += sample.shot_noise
    lower = np.linalg.cholesky(power_covariance((0, 2), BINS, (0, 2, 4), power, 1e9 * sample.volume))
    neighbours = np.eye(len(lower)) + 0.15 * (np.eye(len(lower), k=1) + np.eye(len(lower), k=-1))
    lower = block_diag(lower @ neighbours, np.linalg.cholesky(bao_covariance(sample.bao_errors)))
    # The BAO parameters share some of their noise with the monopole's wiggles.
    wiggles = np.cos(100 * CENTRES) * np.exp(-((CENTRES / 0.15) ** 2))
    wiggles /= np.linalg.norm(wiggles)
    bao_rows = lower[2 * len(BINS) :]
    bao_rows[:, : len(BINS)] = 0.3 * np.outer(list(sample.bao_errors.values()), wiggles)
    return lower @ lower.T


def templates(sample):
    """Return the columns and the prior variances of the photometric template and the two of the rotation."""
    bump = np.exp(-CENTRES / 0.02)
    photo = 2e4 * np.concatenate([bump, -2 * bump]) if sample.target[:3] in ("ELG", "QSO") else np.zeros(2 * len(BINS))
    return {"photo": (photo[:, None], [0.04]), "rotation": (np.kron(np.eye(2), bump[:, None]), [3e5, 1e6])}


def add_tree(parent, name, label, branches, kind="tree_base"):
    tree = parent.create_group(name)
    tree.update({"name": kind, "labels_names": label, "labels_values": [str(branch) for branch in branches]})
    return tree


def add_leaf(tree, name, value, **attributes):
    leaf = tree.create_group(name)
    leaf.update({"name": "leaf_base", "values_names": ["value"], "value": np.atleast_1d(value)})
    leaf.attrs.update(attributes)


def add_poles(tree, poles, k, edges=None, shot_noise=0.0):
    spectrum = add_tree(tree, "spectrum", "ells", (0, 2, 4)[: len(poles)], "mesh2_spectrum_poles")
    for ell, pole in zip((0, 2, 4), poles, strict=False):
        norm = np.full(len(k), 7.0)
        noise = 0 * norm if ell else shot_noise * norm
        columns = {"value": pole, "num_shotnoise": noise, "norm": norm, "nmodes": np.ones(len(k))}
        leaf = spectrum.create_group(str(ell))
        leaf.update({"name": "mesh2_spectrum_pole", "meta/ell": ell, "coords_names": ["k"], "k": k})
        leaf.update({"values_names": list(columns), **columns})
        if edges is not None:
            leaf["k_edges"] = edges
    return spectrum


def add_bao(tree, z, names, truth, fiducial):
    bao = add_tree(tree, "baorecon", "parameters", names)
    bao.attrs["zeff"] = z
    for name in names:
        reference = distances(fiducial, z)[name]
        label = {"qpar": "DH", "qper": "DM", "qiso": "DV"}[name]
        add_leaf(bao, name, distances(truth, z)[name] / reference, zeff=z, **{f"{label}_over_rd_fid": reference})


def create_likelihood(path, covariance, matrix):
    file = h5py.File(path, "w")
    file.update({"name": "gaussian_likelihood", "covariance/name": "covariance_matrix", "window/name": "window_matrix"})
    file.update({"covariance/value": covariance, "window/value": matrix})
    return file


def write_sample(path, sample, truth, fiducial, templates_in_window):
    """Write one sample, with its templates of systematics as columns of the window, or else in the covariance."""
    poles = multipoles(sample, truth, fiducial)
    covariance = joint_covariance(sample, poles)
    size = 2 * len(BINS)
    systematics = templates(sample)
    if not templates_in_window:
        covariance[:size, :size] += sum(columns @ np.diag(prior) @ columns.T for columns, prior in systematics.values())
        systematics = {}
    matrix = np.hstack([window(), *(columns for columns, _ in systematics.values())])
    with create_likelihood(path, covariance, block_diag(matrix, np.eye(len(sample.bao_errors)))) as file:
        observed = (window() @ poles.ravel()).reshape(2, -1)
        for name in ("observable", "covariance/observable", "window/observable"):
            tree = add_tree(file, name, "observables", ["spectrum", "baorecon"])
            add_poles(tree, observed, CENTRES, BINS, sample.shot_noise).attrs["zeff"] = sample.z
            add_bao(tree, sample.z, sample.bao_errors, truth, fiducial)
        theory = add_tree(file, "window/theory", "observables", ["spectrum", *systematics, "baorecon"])
        add_poles(theory, np.zeros_like(poles), THEORY_K)
        for name, (_, prior) in systematics.items():
            add_leaf(theory, name, np.zeros(len(prior)), prior_variance=prior)
        add_bao(theory, sample.z, sample.bao_errors, truth, fiducial)


def write_lyman_alpha(path, truth, fiducial):
    errors = {"qpar": 0.020, "qper": 0.024}
    with create_likelihood(path, bao_covariance(errors), np.eye(2)) as file:
        for name in ("observable", "covariance/observable", "window/observable", "window/theory"):
            add_bao(add_tree(file, name, "observables", ["baorecon"]), LYMAN_ALPHA_Z, errors, truth, fiducial)


def write_supernovae(folder, cosmology):
    """Write supernovae.csv and supernovae_systematics.txt, with CLASS's own distance to every supernova."""
    random = np.random.default_rng(0)
    z = np.concatenate([random.uniform(0.025, 0.09, 194), 0.1 + 1.03 * random.beta(2, 3, SUPERNOVAE - 194)]).round(5)
    z_helio = z + random.uniform(-1e-3, 1e-3, SUPERNOVAE)
    moduli = 25 + 5 * np.log10((1 + z_helio) * solve(cosmology, z, spectra=False).distance / 0.7)
    table = np.column_stack([np.arange(SUPERNOVAE), np.full(SUPERNOVAE, 10), z, z, z_helio, moduli, 0.12 + 0.2 * z**2])
    header = "CID,IDSURVEY,zCMB,zHD,zHEL,MU,MUERR_FINAL"
    np.savetxt(folder / "supernovae.csv", table, "%.9g", ",", header=header, comments="")
    systematics = 0.015**2 * np.exp(-np.abs(z[:, None] - z) / 0.3)
    np.savetxt(folder / "supernovae_systematics.txt", np.append(SUPERNOVAE, systematics), "%.6g")


def write_cmb(path, truth):
    """Write the means of θ* in radians, ω_b and ω_bc, and a covariance like Planck's."""
    cosmology = truth.cosmology
    mean = [truth.r_star / truth.distance_star, cosmology.omega_b, cosmology.omega_b + cosmology.omega_cdm]
    errors = np.array([2.6e-6, 1.5e-4, 1.2e-3])
    correlation = np.array([[1, 0.3, -0.4], [0.3, 1, -0.5], [-0.4, -0.5, 1]])
    np.savetxt(path, [mean, *correlation * np.outer(errors, errors)])


def write_desi(folder, cosmology):
    """Write every sample in both of DESI's forms, and the Lyman-α BAO. Return the linear theory of `cosmology`."""
    folder.mkdir(parents=True, exist_ok=True)
    redshifts = [*(sample.z for sample in SAMPLES.values()), LYMAN_ALPHA_Z]
    truth = solve(cosmology, redshifts)
    fiducial = solve(DESI_FIDUCIAL, redshifts, spectra=False)
    for sample in SAMPLES.values():
        write_sample(folder / sample.file_name("syst-rotation-hod-photo"), sample, truth, fiducial, False)
        write_sample(folder / sample.file_name("syst-hod"), sample, truth, fiducial, True)
    write_lyman_alpha(folder / "likelihood_bao_syst_Lya_GCcomb_z1.8-4.2.h5", truth, fiducial)
    return truth
