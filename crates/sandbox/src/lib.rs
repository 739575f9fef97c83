//! A local Kubernetes control plane with simulated GPU nodes, for Haulout's demo and tests.
