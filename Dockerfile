FROM python:3.12-slim AS build
COPY . /source
RUN python -m venv /opt/duobayes \
    && /opt/duobayes/bin/pip install --no-cache-dir -c /source/constraints.txt /source \
    && install -m 755 /source/deploy/site.sh /opt/duobayes/bin/duobayes-site

FROM python:3.12-slim
COPY --from=build /opt/duobayes /opt/duobayes
ENV PATH=/opt/duobayes/bin:$PATH
WORKDIR /site
# A new named volume takes the owner of the directory that it is mounted on.
RUN useradd --uid 10001 --user-group --no-create-home duobayes \
    && mkdir -p folder results certificates/alice certificates/bob certificates/driver \
    && chown -R duobayes:duobayes /site
USER 10001:10001
CMD ["duobayes", "--help"]
