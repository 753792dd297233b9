# Stands in for the public python image, in which pip may install for the whole system.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
RUN rm /usr/lib/python3*/EXTERNALLY-MANAGED \
 && wheel=$(echo /usr/share/python-wheels/pip-*.whl) \
 && python "$wheel/pip" install --no-index --no-compile "$wheel"
