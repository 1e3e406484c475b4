# From the repository's root: docker build -f deploy/kubernetes/Dockerfile -t gpulane .
FROM nvidia/cuda:13.0.0-devel-ubuntu24.04 AS build
COPY . /source
RUN /source/scripts/package /dist

FROM nvidia/cuda:13.0.0-runtime-ubuntu24.04
COPY --from=build /dist /dist
RUN apt-get update && apt-get install -y --no-install-recommends /dist/*.deb \
    && rm -rf /var/lib/apt/lists/*
# The container toolkit brings the MPS programs with "compute", and NVML with "utility".
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
CMD ["gpucoordinator"]
