"""The back end for CPUs: machine code that works on one dataset in each SIMD lane."""
