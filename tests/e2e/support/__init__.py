"""What the end-to-end tests share: operators, servers, stand-ins and sample inputs."""
