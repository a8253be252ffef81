"""What a command did to git repositories, read without running anything that they name."""
