"""The main job in the tools that users would pick instead. Each runs as `python FILE INPUT OUT`."""
