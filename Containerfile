# The task service. See docs/service.md.
ARG BASE=debian:bookworm-20250520-slim
FROM ${BASE}

# tini reaps what commands leave behind. Add here the programs that your tasks need.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        bubblewrap ca-certificates curl git jq libgomp1 procps python3 python3-venv tini \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md LICENSE /opt/bash-agent/source/
COPY src /opt/bash-agent/source/src
RUN cd /opt/bash-agent/source \
    && python3 -m venv ../venv \
    && ../venv/bin/pip install --no-cache-dir --constraint constraints.txt '.[serve]' \
    && ln -s /opt/bash-agent/venv/bin/bash-agent /usr/local/bin/ \
    && useradd --create-home --uid 1000 agent \
    && install --directory --owner agent --group agent /workspace

# These two start with the container's variables, the token among them. When a program's file cannot be
# read, the kernel also keeps its /proc/PID/environ from other processes of the same user.
RUN chmod 711 /usr/bin/tini /usr/bin/curl

USER agent
ENV LANG=C.UTF-8 BASH_AGENT_WORKSPACE=/workspace
WORKDIR /workspace
# The home folder holds transcripts, open questions and undo. A task cannot go on without them.
VOLUME ["/workspace", "/home/agent"]
EXPOSE 8642
HEALTHCHECK --interval=15s --timeout=6s --start-period=30s \
    CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:8642/health"]
ENTRYPOINT ["tini", "--", "bash-agent"]
# A container's host name changes each time that it is made, and tasks wait for a worker by name.
CMD ["serve", "--host", "0.0.0.0", "--name", "main"]
