"""Run the stages as Slurm jobs."""
