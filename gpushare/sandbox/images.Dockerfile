# The images that only the sandbox uses. BASE is Debian with python3 and python3-venv.
ARG BASE

FROM ${BASE} AS gpushare-pause
ENTRYPOINT ["sleep", "infinity"]

FROM ${BASE} AS gpushare-kube-scheduler
COPY kube-scheduler /usr/local/bin/

# The packages go into the system's Python, so that they are found under `env -i` too.
FROM ${BASE} AS gpushare-workload
COPY constraints.txt /tmp/
RUN python3 -m venv /tmp/pip \
 && /tmp/pip/bin/pip install --constraint /tmp/constraints.txt \
      --target "$(python3 -c 'import site; print(site.getsitepackages()[0])')" \
      cuda-bindings nvidia-ml-py \
 && rm -r /tmp/pip /tmp/constraints.txt
CMD ["python3"]
