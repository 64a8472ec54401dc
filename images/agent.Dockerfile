# Built from the repository's root by `make images`, for amd64 or arm64.
#
# The target `core` needs only a Debian-family base, its packages and PyPI. The default target adds
# DCGM, nccl-tests, EFA and a perftest for GPU memory, and needs a base with NVIDIA's package
# repository and CUDA's runtime.
ARG CUDA_RELEASE=13.0.2
ARG BASE=nvcr.io/nvidia/cuda:${CUDA_RELEASE}-base-ubuntu24.04

FROM ${BASE} AS torch
# The providers are rdma-core's drivers for NCCL and perftest: InfiniBand, RoCE and EFA.
RUN --mount=type=bind,source=images/install-packages.sh,target=/install-packages.sh \
    /install-packages.sh ca-certificates python3-venv \
      libibverbs1 librdmacm1 ibverbs-providers ibverbs-utils perftest fio \
 && python3 -m venv /opt/seatrial
ENV PATH=/opt/seatrial/bin:$PATH

# Empty for PyPI, whose torch is built for CUDA 13.
ARG TORCH_INDEX=
# The CUDA version that torch must turn out to have: 13.0, 12.9 or None.
ARG TORCH_CUDA=13.0
COPY pyproject.toml constraints.txt images/cuda-13.txt images/install.py /opt/seatrial/build/
RUN --mount=type=secret,id=pip,target=/etc/pip.conf \
    python /opt/seatrial/build/install.py torch ${TORCH_INDEX} \
 && python /opt/seatrial/build/install.py dependencies \
 && python -c "import torch; assert str(torch.version.cuda) == '${TORCH_CUDA}', torch.__version__"


FROM torch AS core
# torch loads the two named modules late, in the middle of a training trial.
RUN --mount=type=secret,id=pip,target=/etc/pip.conf --mount=type=bind,target=/src \
    python /opt/seatrial/build/install.py seatrial /src seatrial seatrial_agent \
      torch._dynamo torch.distributed.checkpoint

# A missing library would otherwise show only on a cluster, as a fall back to sockets.
RUN python -c "import ctypes; [ctypes.CDLL(f'lib{x}.so.1') for x in ('ibverbs', 'mlx5', 'efa')]" \
 && python -c "import torch; assert torch.distributed.is_nccl_available() == bool(torch.version.cuda)" \
 && command -v ib_write_bw && command -v ib_write_lat && command -v fio \
 && seatrial --version

# Left to load, a network plugin could take InfiniBand's place. The efa overlay turns one on.
ENV NCCL_NET_PLUGIN=none
# On too old a driver the runtime would not start the agent, which could then not say so.
ENV NVIDIA_DISABLE_REQUIRE=true
ARG BASE
ARG VERSION
ARG REVISION
LABEL org.opencontainers.image.title="seatrial-agent" \
      org.opencontainers.image.description="Probes a GPU node, and runs Seatrial's trials on it." \
      org.opencontainers.image.licenses="Apache-2.0" \
      org.opencontainers.image.version="${VERSION}" \
      org.opencontainers.image.revision="${REVISION}" \
      org.opencontainers.image.base.name="${BASE}"
ENTRYPOINT ["seatrial"]


FROM nvcr.io/nvidia/cuda:${CUDA_RELEASE}-devel-ubuntu24.04 AS cuda-tools


# The distribution's perftest reaches only host memory. This one loads CUDA's driver when it is
# asked for GPU memory, so it also runs without one. The stub lets configure find DMA-BUF support.
FROM cuda-tools AS perftest
ARG PERFTEST_VERSION=25.10.0-0.128
RUN --mount=type=bind,source=images/install-packages.sh,target=/install-packages.sh \
    /install-packages.sh autoconf automake libtool pkg-config \
      libibverbs-dev librdmacm-dev libibumad-dev libpci-dev
ADD https://github.com/linux-rdma/perftest/archive/refs/tags/${PERFTEST_VERSION}.tar.gz /source.tar.gz
RUN tar -xzf /source.tar.gz -C / \
 && cd "/perftest-${PERFTEST_VERSION}" \
 && export LIBRARY_PATH=/usr/local/cuda/lib64/stubs \
 && ./autogen.sh \
 && ./configure CUDA_H_PATH=/usr/local/cuda/include/cuda.h \
 && make -j "$(nproc)" \
 && install -D --strip -t /out ib_write_bw ib_write_lat


# Against torch's own NCCL, so that one library is measured whichever of the two runs a trial.
# Without MPI: the agent runs nccl-tests only inside a node.
FROM cuda-tools AS nccl-tests
ARG NCCL_TESTS_VERSION=2.18.3
COPY --from=torch /opt/seatrial/lib/python3.12/site-packages/nvidia/nccl /opt/nccl
ADD https://github.com/NVIDIA/nccl-tests/archive/refs/tags/v${NCCL_TESTS_VERSION}.tar.gz /source.tar.gz
RUN tar -xzf /source.tar.gz -C / \
 && ln -sf libnccl.so.2 /opt/nccl/lib/libnccl.so \
 && make -j "$(nproc)" -C "/nccl-tests-${NCCL_TESTS_VERSION}/src" NCCL_HOME=/opt/nccl BUILDDIR=/build \
 && install -D --strip -t /out /build/*_perf


FROM core AS full
ARG CUDA_RELEASE
ARG DEBIAN_FRONTEND=noninteractive
ARG EFA_INSTALLER_VERSION=1.47.0
ARG DCGM_VERSION=1:4.6.0-1

# One matched set of libfabric, aws-ofi-nccl and a newer rdma-core, for InfiniBand and RoCE too.
# --no-verify skips the installer's test of an EFA device, which a build machine lacks.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends curl \
 && curl --fail --silent --show-error --location --output /tmp/efa.tar.gz \
      "https://efa-installer.amazonaws.com/aws-efa-installer-${EFA_INSTALLER_VERSION}.tar.gz" \
 && tar -xzf /tmp/efa.tar.gz -C /tmp --no-same-owner \
 && (cd /tmp/aws-efa-installer && ./efa_installer.sh -y --skip-kmod --skip-limit-conf --no-verify) \
 && rm -rf /tmp/efa.tar.gz /tmp/aws-efa-installer /var/lib/apt/lists/*

# The proprietary packages hold the stress tests of the higher levels.
RUN --mount=type=bind,source=images/install-packages.sh,target=/install-packages.sh \
    cuda="cuda${CUDA_RELEASE%%.*}" \
 && /install-packages.sh $(printf "datacenter-gpu-manager-4-%s=${DCGM_VERSION} " \
      core "$cuda" proprietary "proprietary-$cuda")

COPY --from=nccl-tests /out/ /usr/local/bin/
COPY --from=perftest /out/ /usr/local/bin/
RUN printf '%s\n' /opt/seatrial/lib/python3.12/site-packages/nvidia/nccl/lib \
      /opt/amazon/efa/lib /opt/amazon/ofi-nccl/lib > /etc/ld.so.conf.d/000-seatrial.conf \
 && ldconfig

RUN for library in libibverbs.so.1 libmlx5.so.1 libefa.so.1 libfabric.so.1 libnccl.so.2; do \
      python -c "import ctypes; ctypes.CDLL('$library')" || exit 1; \
    done \
 && test -e /opt/amazon/ofi-nccl/lib/libnccl-net-ofi.so \
 && ! ldd /usr/local/bin/all_reduce_perf /usr/local/bin/ib_write_* | grep 'not found' \
 && ib_write_bw --help | grep -q -e --use_cuda_dmabuf \
 && command -v dcgmi
