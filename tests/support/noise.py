"""Replacements for the noise samplers, which make a noisy run reproducible."""

import sys
import threading

import numpy as np

from duobayes.core.learn.privacy import noise
from support.interceptors import intercept_connections


def patch_all_imports(monkeypatch, name, original, replacement):
    """Replace `original` in every loaded duobayes module that has it under `name`."""
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("duobayes.") and vars(module).get(name) is original:
            monkeypatch.setattr(module, name, replacement)


def replace_sampler(monkeypatch, name, sampler):
    patch_all_imports(monkeypatch, name, getattr(noise, name), sampler)


def seed_noise(monkeypatch, seed=0):
    """Derive the noise of this thread, and of each holder in each run, from `seed`."""
    thread_state = threading.local()
    thread_state.random = np.random.default_rng(seed)

    def seed_run_thread(context, start, driver, link):
        thread_state.random = np.random.default_rng([seed, *context.config.name.encode()])
        return driver, link

    def sample_gaussian(sigma, sample_count):
        return np.rint(thread_state.random.normal(0, sigma, sample_count)).astype(np.int64)

    def sample_gumbel(scale, sample_count):
        return np.floor(thread_state.random.gumbel(0, scale, sample_count)).astype(np.int64)

    intercept_connections(monkeypatch, seed_run_thread)
    replace_sampler(monkeypatch, "sample_discrete_gaussian", sample_gaussian)
    replace_sampler(monkeypatch, "sample_gumbel", sample_gumbel)
