"""`stanch bisect`: run a workload's trials on other releases of one package."""
