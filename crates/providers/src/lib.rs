//! Haulout's providers, which reboot and terminate machines from outside.
