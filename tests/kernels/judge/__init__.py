"""References that the kernels are judged against. They share no code with the library."""
