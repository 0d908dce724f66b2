"""Workloads, conditions and remedies, each run as a process under the supervisor.

`trials.runner` is that process's side. It imports only the standard library and cloudpickle.
"""
