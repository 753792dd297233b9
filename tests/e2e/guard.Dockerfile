# Stands in for the public busybox image: its programs come first in the PATH.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
RUN apt-get update \
 && apt-get install --yes --no-install-recommends busybox \
 && rm -rf /var/lib/apt/lists/* \
 && busybox --install -s /usr/local/bin
