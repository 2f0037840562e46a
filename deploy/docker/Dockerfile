# Build the image from the repository's root:
#   docker build -f deploy/docker/Dockerfile -t daskgbm .
# Pass --build-arg EXTRAS=cuda12,azureml for a CUDA 12 driver, or EXTRAS= for CPUs alone.
# CUDA's libraries are installed as wheels, and the NVIDIA driver comes from the host.
FROM python:3.12-slim
ARG EXTRAS=cuda13,azureml

RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml README.md LICENSE /opt/daskgbm/
COPY daskgbm /opt/daskgbm/daskgbm
RUN pip install --no-cache-dir "/opt/daskgbm${EXTRAS:+[$EXTRAS]}"

ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility PYTHONUNBUFFERED=1
# There is no ENTRYPOINT, because Azure ML and dask-cloudprovider bring their own command lines.
CMD ["daskgbm", "--help"]
