# A broker with its gateway, or a runner. NATS runs in containers of its own: see docker-compose.yml.
FROM python:3.13-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/felix && /opt/felix/bin/pip install --no-cache-dir --constraint requirements.lock .

FROM python:3.13-slim
COPY --from=build /opt/felix /opt/felix
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home felix && install -d -o felix -m 700 /felix /setup
ENV PATH=/opt/felix/bin:$PATH FELIX_HOME=/felix
USER felix
EXPOSE 4621
CMD ["agents-tool", "--help"]
