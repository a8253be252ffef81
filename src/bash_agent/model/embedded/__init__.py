"""A model that runs on this machine, served by llama.cpp in a child process. Start at `server.start`."""
