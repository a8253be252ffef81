"""Settings that keep package managers from running into the sandbox for no reason."""

# Or a failing test would be taken for one that needs the network.
NO_UPDATE_CHECKS = {"NPM_CONFIG_UPDATE_NOTIFIER": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
# Or npm would take over a minute to find that there is no network.
NO_RETRIES = {"NPM_CONFIG_FETCH_RETRIES": "0", "PIP_RETRIES": "0"}
