"""What is particular to each job, with its demo. No job imports another."""
