# A worker whose jobs run as processes in its own container, with the CUDA toolkit. Build from the top of the
# checkout, and add what your jobs need in an image that starts FROM this one:
#   docker build -f docker/worker.Dockerfile -t greenlane-worker .
ARG BASE=nvidia/cuda:12.8.1-devel-ubuntu24.04

FROM ${BASE} AS system
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        build-essential ca-certificates curl git git-lfs python3 python3-dev python3-venv tini \
    && rm -rf /var/lib/apt/lists/*

FROM system AS build
RUN python3 -m venv /opt/greenlane
COPY pyproject.toml README.md LICENSE /source/
COPY service /source/service
COPY workers /source/workers
COPY kernels /source/kernels
COPY migrations /source/migrations
RUN /opt/greenlane/bin/pip install --no-cache-dir /source

FROM system
COPY --from=build /opt/greenlane /opt/greenlane
# Jobs get a Python of their own, so that what they install cannot break the worker.
RUN useradd --uid 10001 --create-home --home-dir /var/lib/greenlane-worker greenlane \
    && ln -s /opt/greenlane/bin/greenlane /usr/local/bin/greenlane \
    && python3 -m venv /opt/jobs \
    && chown -R greenlane /opt/jobs
ENV PATH=/opt/jobs/bin:$PATH
USER 10001
WORKDIR /var/lib/greenlane-worker
VOLUME /var/lib/greenlane-worker
# A container can lose its GPUs while it runs, as when the host reloads its cgroups.
HEALTHCHECK --interval=60s --timeout=30s --start-period=30s \
    CMD nvidia-smi -L && curl --fail --silent --show-error "$GREENLANE_URL/healthz"
ENTRYPOINT ["tini", "--", "greenlane"]
CMD ["worker"]
