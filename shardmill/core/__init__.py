"""What every job shares: settings, manifests, the output folder and a task's context."""
