"""Times the library beside its peers on the CPU, after checking that they agree."""
