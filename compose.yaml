# The task service on Postgres, with a second worker. See docs/service.md.
x-agent: &agent
  image: localhost/bash-agent
  build:
    context: .
    dockerfile: Containerfile
  restart: unless-stopped
  depends_on:
    database:
      condition: service_healthy

x-settings: &settings
  BASH_AGENT_DATABASE: postgresql://agent@database/tasks
  PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
  BASH_AGENT_MODEL: ${BASH_AGENT_MODEL:-}
  BASH_AGENT_BASE_URL: ${BASH_AGENT_BASE_URL:-}
  BASH_AGENT_API_KEY: ${BASH_AGENT_API_KEY:-}
  NVIDIA_API_KEY: ${NVIDIA_API_KEY:-}

services:
  database:
    image: postgres:15.13-bookworm
    command: ["postgres", "-c", "max_connections=500"]
    restart: unless-stopped
    environment:
      POSTGRES_USER: agent
      POSTGRES_DB: tasks
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "agent", "--dbname", "tasks"]
      interval: 3s
      retries: 20
    volumes:
      - database:/var/lib/postgresql/data

  server:
    <<: *agent
    environment:
      <<: *settings
      BASH_AGENT_SERVE_TOKEN: ${BASH_AGENT_SERVE_TOKEN:-}
    ports:
      - 127.0.0.1:8642:8642
    volumes:
      - server-workspace:/workspace
      - server-home:/home/agent

  worker:
    <<: *agent
    command: ["worker", "--name", "second"]
    environment: *settings
    # It has no port. GET /workers says whether it is up.
    healthcheck:
      disable: true
    volumes:
      - worker-workspace:/workspace
      - worker-home:/home/agent

volumes:
  database:
  server-workspace:
  server-home:
  worker-workspace:
  worker-home:
