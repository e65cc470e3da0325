# docker build --platform linux/amd64 -t neurodx .     (docs/clusters.md shows how to run it)
FROM python:3.15-slim-trixie AS base
# Debian's own Python, 3.13, is the one that ANTsPy runs in.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3 python3-venv \
    && rm -r /var/lib/apt/lists

FROM base AS build
# pip also compiles the bytecode, which a read-only image could not do later.
RUN python -m venv /opt/neurodx \
    && /usr/bin/python3 -m venv /opt/neurodx/ants \
    && /opt/neurodx/ants/bin/pip install --no-cache-dir --only-binary antspyx antspyx
COPY . /source
RUN /opt/neurodx/bin/pip install --no-cache-dir /source \
    && /opt/neurodx/bin/pip uninstall --yes pip

FROM base
COPY --from=build /opt/neurodx /opt/neurodx
# Apptainer runs as whoever calls it, with their home: nothing here depends on the user.
ENV PATH=/opt/neurodx/bin:$PATH
RUN useradd --create-home --uid 1000 neurodx
USER 1000
WORKDIR /home/neurodx
ENTRYPOINT ["neurodx"]
CMD ["--help"]
