"""Scan registration: detect the template in a scan, fit its pose and shape, and refine it non-rigidly."""
