# The image of all three cluster roles. BASE is any glibc image with Python 3.11 or later and venv.
# Steps run from the least to the most often changed, so a change in Python repeats only the last.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS hook
COPY requirements/compiler.txt /tmp/
RUN python3 -m venv /opt/compiler \
 && /opt/compiler/bin/pip install --no-compile --requirement /tmp/compiler.txt
COPY native/hook /src/native/hook
RUN /opt/compiler/bin/python /src/native/hook/build.py /src/libgpushare.so
COPY native/arbiter /src/native/arbiter
RUN /opt/compiler/bin/python /src/native/arbiter/build.py /src/gpushare-arbiter

FROM ${BASE} AS gpushare
COPY requirements/image.txt /tmp/
# Containers cannot write bytecode, so all of it is made here, the standard library's too.
RUN python3 -m venv /opt/venv \
 && /opt/venv/bin/pip install --no-deps --requirement /tmp/image.txt \
 && /opt/venv/bin/pip uninstall --yes pip setuptools \
 && find /opt/venv -path '*/numpy/*' -name tests -prune -exec rm -r {} + \
 && python3 -m compileall -q -x '/(test|tests|site-packages|lib2to3)/' \
      "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
 && echo /opt/app > "$(/opt/venv/bin/python -c 'import site; print(site.getsitepackages()[0])')/app.pth" \
 && printf '%s\n' '#!/opt/venv/bin/python -I' 'from gpushare.cli.main import main' \
      'raise SystemExit(main())' > /usr/local/bin/gpushare \
 && chmod 755 /usr/local/bin/gpushare \
 && rm /tmp/image.txt
ENTRYPOINT ["gpushare"]
COPY --from=hook /src/libgpushare*.so /src/gpushare-arbiter /opt/app/gpushare/hook/
COPY gpushare /opt/app/gpushare
RUN chmod -R a+rX /opt/app \
 && python3 -m compileall -q --invalidation-mode unchecked-hash /opt/app
USER 65532:65532
