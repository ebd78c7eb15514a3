"""Times every public feature, through each interface, on small and large inputs."""
