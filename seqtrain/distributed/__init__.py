"""Run on several devices: process groups, data parallelism, FSDP, the launcher and signals."""
