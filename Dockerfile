FROM python:3.11-slim AS build
WORKDIR /source
RUN python -m venv /opt/tierguard
COPY requirements.txt .
RUN /opt/tierguard/bin/pip install --no-cache-dir --no-deps --only-binary :all: -r requirements.txt
COPY . .
RUN /opt/tierguard/bin/pip install --no-cache-dir --no-deps . \
 && /opt/tierguard/bin/pip check \
 && /opt/tierguard/bin/pip uninstall --yes pip setuptools

FROM python:3.11-slim
COPY --from=build /opt/tierguard /opt/tierguard
ENV PATH=/opt/tierguard/bin:$PATH
# A number, since the kubelet cannot check runAsNonRoot against a name.
USER 65532:65532
EXPOSE 8443 8080
ENTRYPOINT ["/opt/tierguard/bin/tierguard"]
CMD ["--help"]
