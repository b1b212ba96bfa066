"""Kernels, threads, processes, devices and plug-ins."""
