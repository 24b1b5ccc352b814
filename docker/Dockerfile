# From the checkout's root:  docker build -f docker/Dockerfile -t adaptd .
# The base is any Debian-like image whose python3 is 3.10 or newer and has venv.
ARG BASE=docker.io/library/python:3.12-slim-bookworm

FROM ${BASE} AS build
# Such as "demo,dashboard".
ARG EXTRAS=""
COPY pyproject.toml README.md /src/
COPY adaptd /src/adaptd
RUN python3 -m venv /opt/adaptd \
 && /opt/adaptd/bin/pip install --no-cache-dir "/src${EXTRAS:+[$EXTRAS]}" \
 && /opt/adaptd/bin/pip uninstall --yes pip setuptools \
 && rm -rf /opt/adaptd/lib/python3*/site-packages/numba/tests

FROM ${BASE}
RUN groupadd --gid 10001 adaptd \
 && useradd --uid 10001 --gid adaptd --no-log-init --home-dir /var/lib/adaptd --shell /usr/sbin/nologin adaptd \
 && install -d -o adaptd -g adaptd -m 700 /var/lib/adaptd /run/adaptd
COPY --from=build /opt/adaptd /opt/adaptd
COPY configs /usr/share/adaptd/configs

# Compiled code fits one CPU model, so it is made at the first start and kept in the volume, not in the image.
ENV PATH=/opt/adaptd/bin:$PATH \
    ADAPTD_ENDPOINT=ipc:///run/adaptd \
    ADAPTD_STATE=/var/lib/adaptd/state \
    ADAPTD_CACHE=/var/lib/adaptd/cache
USER 10001:10001
WORKDIR /var/lib/adaptd
VOLUME /var/lib/adaptd

# The answer passes through each engine that has a set. The start period covers the first compilation.
HEALTHCHECK --interval=10s --timeout=10s --start-period=300s CMD ["adaptd", "status", "--json"]
ENTRYPOINT ["adaptd"]
CMD ["serve"]
