# One image for Spark drivers and executors and for Ray nodes. See docs/clusters.md.
# This stage gives only the script by which Kubernetes starts Spark.
FROM apache/spark:4.1.2 AS spark

FROM python:3.14-slim-bookworm
# `cpu`, or `gpu` for torch's CUDA build, which brings its own CUDA libraries.
ARG VARIANT=cpu

RUN apt-get update \
    && apt-get install -y --no-install-recommends openjdk-17-jre-headless procps tini wget \
    # Triton compiles a C launcher for each kernel.
    $([ "$VARIANT" = cpu ] || echo gcc libc6-dev) \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home --uid 1000 kaname

# Not in a virtual environment, which the login shells that KubeRay may use would not find.
COPY . /src
RUN if [ "$VARIANT" = cpu ]; then pip install --no-cache-dir --constraint /src/constraints.txt \
    --no-deps --index-url https://download.pytorch.org/whl/cpu torch; fi
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[s3,models]'
RUN ln -s "$(find_spark_home.py)" /opt/spark
COPY --from=spark /opt/entrypoint.sh /opt/entrypoint.sh

ENV SPARK_HOME=/opt/spark PYSPARK_PYTHON=/usr/local/bin/python NUMBA_CACHE_DIR=/home/kaname/.numba
# Where GKE mounts the GPU's driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
USER 1000
WORKDIR /home/kaname
# Compiles the kernels, so that executors on the same kind of processor need not.
RUN kaname demo --out demo && rm -r demo
ENTRYPOINT ["/opt/entrypoint.sh"]
CMD ["kaname", "--help"]
