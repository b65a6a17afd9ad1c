# Two images: `aggregator`, which has no torch, and `trainer`, for the cloud and the silos.
#   docker build --target trainer --tag steelyard-trainer .

FROM python:3.11-slim AS builder
WORKDIR /src
COPY pyproject.toml constraints.txt ./
RUN python -m venv --without-pip /venv

FROM builder AS aggregator-libraries
RUN python -m pip --python /venv/bin/python install --no-cache-dir --constraint constraints.txt \
    blake3 cryptography grpcio grpcio-health-checking numpy prometheus-client protobuf pydantic \
    pyyaml uvloop

FROM builder AS trainer-libraries
# Set this to PyTorch's CPU index to leave out several GB of CUDA libraries.
ARG PIP_EXTRA_INDEX_URL
# What your task's own code or `task.encoder` imports, such as "transformers pillow".
ARG PACKAGES
RUN python -c "import tomllib; \
    print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
    > requirements.txt
RUN python -m pip --python /venv/bin/python install --no-cache-dir --constraint constraints.txt \
    --requirement requirements.txt $PACKAGES

FROM builder AS package
COPY README.md ./
COPY steelyard steelyard
COPY services services
COPY client_node client_node
COPY cli cli
RUN python -m pip --python /venv/bin/python install --no-cache-dir --no-deps .

FROM python:3.11-slim AS runtime
# A new named volume takes its owner from the folder that it is mounted on.
RUN install -d -o 10001 -g 10001 /bundle
# torch wants a user name and a home. One thread suits a small head; raise it for a large model.
ENV PATH=/venv/bin:$PATH HOME=/tmp USER=steelyard OMP_NUM_THREADS=1
# Plots need no font of the system, and looking for some writes lines that are no JSON to the log.
ENV MPL_IGNORE_SYSTEM_FONTS=1
USER 10001:10001
ENTRYPOINT ["steelyard"]

FROM runtime AS aggregator
COPY --from=aggregator-libraries /venv /venv
COPY --from=package /venv /venv

FROM runtime AS trainer
COPY --from=trainer-libraries /venv /venv
COPY --from=package /venv /venv

# For the Compose demo's one-shot service, which writes to every member's volume.
FROM trainer AS provisioner
ARG VOLUMES
USER 0
RUN install -d -o 10001 -g 10001 /testbed $VOLUMES
USER 10001:10001

FROM trainer
