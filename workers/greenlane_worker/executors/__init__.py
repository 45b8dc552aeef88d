"""Where a job's steps run: as plain processes, in bubblewrap, in a container or under Slurm."""
