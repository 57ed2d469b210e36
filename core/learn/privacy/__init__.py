"""Differential privacy: zCDP budget accounting, sensitivity bounds and noise samplers."""
