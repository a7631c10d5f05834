# Any Debian-based image with Python 3.15 or later, and its headers, will do.
ARG BASE=python:3.15-slim-bookworm

FROM ${BASE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src

# Dependencies first, so that a change to the source reuses this layer.
COPY requirements/build.txt requirements/run.txt requirements/
RUN python -m venv /opt/build \
 && /opt/build/bin/pip install --require-hashes -r requirements/build.txt \
 && python -m venv --without-pip /opt/sidefuse \
 && /opt/build/bin/pip --python /opt/sidefuse/bin/python install --require-hashes -r requirements/run.txt

COPY pyproject.toml setup.py README.md ./
COPY proxy proxy
# A failed compilation still gives a wheel, only a slower one. The last line refuses that.
RUN /opt/build/bin/pip wheel --no-build-isolation --no-deps --wheel-dir /wheels . \
 && /opt/build/bin/pip --python /opt/sidefuse/bin/python install --no-deps /wheels/*.whl \
 && /opt/sidefuse/bin/sidefuse --version | grep -F "(compiled)"

FROM ${BASE}
# The base ships no bytecode, and on a read-only root each start would compile the standard library anew.
RUN python -m compileall -q -x '/(tests?|site-packages|idlelib|tkinter|turtledemo)/' \
      "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
 && install -d -o 10001 -g 0 -m 770 /var/lib/sidefuse
COPY --from=build /opt/sidefuse /opt/sidefuse

# Addresses that a policy leaves out come from here.
ENV PATH=/opt/sidefuse/bin:$PATH \
    SIDEFUSE_CONFIG=/etc/sidefuse/policy.yaml \
    SIDEFUSE_LISTEN=0.0.0.0:8080 \
    SIDEFUSE_ADMIN_LISTEN=0.0.0.0:9901
USER 10001:10001
EXPOSE 8080 9901
HEALTHCHECK --interval=10s --timeout=3s --start-period=5s \
    CMD ["python", "-I", "-m", "proxy.cli.healthcheck"]
ENTRYPOINT ["sidefuse"]
CMD ["run"]
