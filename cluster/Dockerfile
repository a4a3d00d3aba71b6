# From the repository's root:  docker build --file cluster/Dockerfile --tag hca-rllib:0.2.0 .
# One image serves CPU and GPU nodes: PyPI's torch brings its own CUDA libraries.
FROM python:3.14-slim-bookworm

# Ray's cloud launcher copies files into the container and reaches workers over SSH.
# Debian drops old versions from its mirrors, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client procps rsync \
    && rm -rf /var/lib/apt/lists/*

# torch has a layer of its own, so that a change to the code does not download it again.
RUN pip install --no-cache-dir torch==2.16.0
RUN --mount=type=bind,target=/source,rw \
    pip install --no-cache-dir --constraint /source/constraints.txt "/source[atari,s3]"

RUN useradd --create-home --uid 1000 hca
USER 1000:1000
WORKDIR /home/hca
ENV HOME=/home/hca RAY_USAGE_STATS_ENABLED=0
# Ray's launcher only selects NVIDIA's runtime, which shows no GPU unless the image asks for it.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
CMD ["hca", "--help"]
