# Three NATS nodes, two brokers that each serve the gateway, and a runner for services, all with TLS.
# See docs/how-to/production.md.
# FELIX_PUBLIC_HOST is the name by which agents reach this machine, and FELIX_BIND the address to publish ports on.
name: felix-agents

x-node: &node
  image: nats:${NATS_VERSION:-2.15.1}
  working_dir: /node
  command: [-c, nats-server.conf]
  restart: unless-stopped
  ulimits: {nofile: 65536}
  depends_on:
    init: {condition: service_completed_successfully}

x-broker: &broker
  build: .
  restart: unless-stopped
  depends_on: [nats-1, nats-2, nats-3]
  command:
    - sh
    - -ec
    - >-
      cp /setup/keys.json /setup/ca.pem /felix/;
      exec agents-tool serve --nats-url "$$FELIX_URL" --agents-url "$$AGENTS_URL"
      --host 0.0.0.0 --port 4621 --public-url "$$PUBLIC_URL"
      --tls-cert /setup/gateway/cert.pem --tls-key /setup/gateway/key.pem
  healthcheck:
    test: [CMD, agents-tool, doctor]
    start_period: 1m

x-environment: &environment
  FELIX_URL: &nodes tls://nats-1:4630,tls://nats-2:4631,tls://nats-3:4632
  AGENTS_URL: tls://${FELIX_PUBLIC_HOST:-localhost}:4630,tls://${FELIX_PUBLIC_HOST:-localhost}:4631,tls://${FELIX_PUBLIC_HOST:-localhost}:4632
  # For the spend proxy. A name with no value is passed on from the shell or .env, and stays unset if it is unset there.
  ANTHROPIC_API_KEY:
  OPENAI_API_KEY:
  FELIX_PROXY_ANTHROPIC_URL:
  FELIX_PROXY_OPENAI_URL:
  FELIX_PROXY_MAX_OUTPUT_TOKENS:
  FELIX_ALLOWED_ORIGINS:
  FELIX_TENANT_RATE:
  FELIX_OIDC_ISSUER:
  FELIX_OIDC_AUDIENCE:
  FELIX_OIDC_CLIENT_ID:
  FELIX_OIDC_CLIENT_SECRET:
  FELIX_OIDC_SCOPE:
  FELIX_OIDC_SESSION:
  FELIX_OIDC_ROLE_CLAIM:
  FELIX_OIDC_ROLES:
  FELIX_OIDC_TENANT_CLAIM:
  FELIX_OIDC_SCOPE_CLAIM:
  FELIX_OIDC_NAME_CLAIM:

services:
  init:
    build: .
    command:
      - agents-tool
      - init
      - /setup
      - --hosts=nats-1,nats-2,nats-3
      - --ports=4630,4631,4632
      - --public-hosts=${FELIX_PUBLIC_HOST:-localhost}
      - --tls
      - --portable
    volumes: ["setup:/setup"]

  nats-1:
    <<: *node
    ports: ["${FELIX_BIND:-127.0.0.1}:4630:4630"]
    volumes:
      - {type: volume, source: setup, target: /node, volume: {subpath: nodes/n1}}
      - store-1:/node/store

  nats-2:
    <<: *node
    ports: ["${FELIX_BIND:-127.0.0.1}:4631:4631"]
    volumes:
      - {type: volume, source: setup, target: /node, volume: {subpath: nodes/n2}}
      - store-2:/node/store

  nats-3:
    <<: *node
    ports: ["${FELIX_BIND:-127.0.0.1}:4632:4632"]
    volumes:
      - {type: volume, source: setup, target: /node, volume: {subpath: nodes/n3}}
      - store-3:/node/store

  broker-1:
    <<: *broker
    environment:
      <<: *environment
      PUBLIC_URL: https://${FELIX_PUBLIC_HOST:-localhost}:4621
    ports: ["${FELIX_BIND:-127.0.0.1}:4621:4621"]
    volumes: ["setup:/setup:ro", "home-1:/felix"]

  broker-2:
    <<: *broker
    environment:
      <<: *environment
      PUBLIC_URL: https://${FELIX_PUBLIC_HOST:-localhost}:4622
    ports: ["${FELIX_BIND:-127.0.0.1}:4622:4621"]
    volumes: ["setup:/setup:ro", "home-2:/felix"]

  # The runner runs what is deployed, so it gets a token for one tenant, and never the keys.
  runner-token:
    build: .
    depends_on:
      broker-1: {condition: service_healthy}
    command: [sh, -ec, "umask 077; agents-tool admin-token > /setup/token"]
    volumes: ["home-1:/felix", "runner-token:/setup"]

  runner:
    build: .
    init: true
    restart: unless-stopped
    # Longer than it takes to drain.
    stop_grace_period: 150s
    depends_on:
      runner-token: {condition: service_completed_successfully}
    command: [agents-run, serve]
    environment:
      FELIX_TOKEN_FILE: /setup/token
      FELIX_URL: *nodes
      ANTHROPIC_API_KEY:
      OPENAI_API_KEY:
    volumes: ["runner-token:/setup:ro"]

volumes:
  setup:
  store-1:
  store-2:
  store-3:
  home-1:
  home-2:
  runner-token:
