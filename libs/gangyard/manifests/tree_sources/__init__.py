"""The files and answers that give trees: Slurm's, UFM's, and Volcano's discovery configuration."""
