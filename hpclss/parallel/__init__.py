"""Everything that touches MPI."""
