# One image for the master, the workers and the notebook server of docker-compose.yml.
FROM python:3.12-slim-bookworm

RUN apt-get update \
    && apt-get install --yes --no-install-recommends default-jre-headless procps \
    && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml setup.py README.md LICENSE /src/
COPY sparkgeo /src/sparkgeo
RUN pip install --no-cache-dir '/src[maps]' jupyterlab

RUN useradd --create-home spark && install --directory --owner spark /data
COPY --chown=spark notebooks /home/spark/notebooks
USER spark
WORKDIR /home/spark
