"""The command on MPI ranks: measured on two, and predicted on many."""
