mod gpu;
mod kernel_log;
mod nic;
mod patterns;
