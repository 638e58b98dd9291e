PYTHON ?= python3
LISTEN ?= 127.0.0.1:7568
GUEST ?= .venv/guest
NODE ?= .venv/node
KUBERNETES ?= .venv/kubernetes
LOWEST ?= .venv/lowest
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
RIG := tests/suites/hardware/rig
# The guest cannot keep what it compiles, and pytest's plugins take it seconds to load.
# The tests share its devices, so what follows a failure tells nothing.
PYTEST_IN_GUEST := $(RIG)/boot.sh $(GUEST) $(BIN)/pytest -xv -o addopts= --disable-plugin-autoload -p no:cacheprovider
LIBVIRT_TESTS := tests/suites/hardware/served/test_libvirt.py
# Named by content, so that several checkouts can share one GUEST.
GUEST_BUILT := $(GUEST)/.built-$(firstword $(shell cat $(RIG)/build.sh $(RIG)/initramfs.sh | cksum))
NODE_BUILT := $(NODE)/.built-$(firstword $(shell cat tests/suites/kubelet/rig/build.sh requirements/run.txt | cksum))

.PHONY: run test lint test-lowest test-system test-faults test-placement test-openstack test-kubernetes test-kubelet test-hardware test-libvirt test-machine test-browser screenshot bench protocols lock clean

run: .venv/.run  ## This machine and an example fleet, in a ledger of their own
	@$(BIN)/slotwise up --example --listen $(LISTEN) --db .run/example.db

# The tests start many processes, and each would compile the source anew where Python may not write bytecode.
test: lint  ## Needs only Python
	@$(BIN)/python -m compileall -q src
	$(BIN)/pytest -q -n 3 -m "not slow"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The test tools are resolved apart, since they have no floors. Old versions may warn, so warnings are no errors.
test-lowest: .venv/.dev  ## The quick tests on the lowest versions that pyproject.toml allows. ARGS go to pytest
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct --all-extras --no-deps --no-strip-extras \
		pyproject.toml -o $(LOWEST)/floors.txt
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(LOWEST) -r $(LOWEST)/floors.txt -e . \
		grpcio-tools hypothesis markdown-it-py "openapi-spec-validator>=0.7" pytest pytest-xdist trustme
	$(LOWEST)/bin/pytest -q -n 2 -m "not slow" -o filterwarnings=ignore $(ARGS)

test-system: .venv/.dev  ## Needs PostgreSQL, lspci, lstopo, virt-xml-validate, Slurm, ibsim, MPI, root, and CAPTURES: a folder of sysfs archives
	$(BIN)/pytest -q -n 2 --dist loadfile -o addopts= tests/suites/system
	$(BIN)/pytest -q -n 2 -m slow

# Its mounts are in a namespace of its own, so they end with it.
test-faults: .venv/.dev  ## Needs PostgreSQL and root. SEED, OPERATIONS and FAULTS choose the run; ARGS go to pytest
	unshare --mount $(BIN)/pytest -q -s -o addopts= tests/suites/faults $(ARGS)

test-placement: .venv/peers/.ready  ## Against real Placement, Keystone, Nova and the OpenStack clients
	$(BIN)/pytest -q -o addopts= tests/suites/openstack --ignore tests/suites/openstack/devices

test-openstack: .venv/peers/.ready  ## Nova's services, Cyborg, Nova's and Zun's device code, and the accelerator API's clients
	$(BIN)/pytest -q -o addopts= tests/suites/openstack/devices

test-kubernetes: .venv/.dev $(KUBERNETES)/bin/helm  ## On a real control plane, which micromamba installs
	KUBERNETES=$(KUBERNETES) $(BIN)/pytest -q -o addopts= tests/suites/kubernetes $(ARGS)

test-kubelet: .venv/.dev $(NODE_BUILT)  ## The chart under a real kubelet, in a guest. Needs qemu-system-x86
	KUBERNETES=$(KUBERNETES) NODE=$(NODE) $(BIN)/pytest -v -s -o addopts= tests/suites/kubelet $(ARGS)

test-hardware: .venv/.dev $(GUEST_BUILT)  ## As root in a QEMU guest with emulated devices. ARGS go to pytest
	@$(BIN)/python -m compileall -q src tests
	$(PYTEST_IN_GUEST) tests/suites/hardware --ignore $(LIBVIRT_TESTS) $(ARGS)

test-libvirt: .venv/.dev $(GUEST_BUILT)  ## The tutorial and the hook under libvirtd, in that guest. ARGS go to pytest
	@$(BIN)/python -m compileall -q src tests
	$(PYTEST_IN_GUEST) $(LIBVIRT_TESTS) $(ARGS)

test-machine: .venv/.dev $(GUEST_BUILT)  ## Linux and libvirt on the VMs that `attach` makes. Needs virsh
	GUEST=$(GUEST) $(BIN)/pytest -q -o addopts= tests/suites/machine

test-browser: .venv/.dev  ## Needs Debian's chromium, nginx-light and postgresql
	$(BIN)/pytest -q -o addopts= -o faulthandler_timeout=240 -o faulthandler_exit_on_timeout=true tests/suites/browser

screenshot: .venv/.dev  ## The README's
	$(BIN)/python -m tests.suites.browser.screenshots docs --view host --theme light

bench: .venv/.dev  ## On a quiet machine. The console's needs Debian's chromium
	$(BIN)/python -m benchmarks.decisions
	$(BIN)/python -m benchmarks.serving
	$(BIN)/python -m benchmarks.fairness
	$(BIN)/python -m benchmarks.packing
	$(BIN)/python -m benchmarks.plans
	$(BIN)/python -m benchmarks.batches
	$(BIN)/python -m benchmarks.fabric
	$(BIN)/python -m benchmarks.reservations
	$(BIN)/python -m benchmarks.usage
	$(BIN)/python -m benchmarks.console

protocols: .venv/.dev  ## After a change to a .proto file, or to the version of grpcio-tools
	$(BIN)/python -m grpc_tools.protoc --proto_path=src --python_out=src --pyi_out=src --grpc_python_out=src src/slotwise/kubernetes/protocols/*.proto

lock: COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
lock:  ## After a change to the dependencies in pyproject.toml
	$(COMPILE) pyproject.toml --all-extras --group build -o requirements/run.txt
	$(COMPILE) --group dev -c requirements/run.txt -o requirements/dev.txt
	$(COMPILE) --group peers -o requirements/peers.txt

clean:
	rm -rf .venv .run dist .*_cache .hypothesis

.venv/.run: pyproject.toml requirements/run.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Slotwise needs Python 3.11 or later: try make PYTHON=python3.11")'
	@echo "Installing into .venv"
	@$(PYTHON) -m venv .venv
	@$(PIP) -r requirements/run.txt
	@$(PIP) --no-deps --no-build-isolation -e .
	@touch $@

.venv/.dev: .venv/.run requirements/dev.txt
	@$(PIP) -r requirements/dev.txt
	@touch $@

.venv/peers/.ready: .venv/.dev requirements/peers.txt
	@$(PYTHON) -m venv .venv/peers
	@$(BIN)/uv pip install --quiet --compile-bytecode --python .venv/peers/bin/python -r requirements/peers.txt
	@touch $@

$(GUEST_BUILT):
	$(RIG)/build.sh $(GUEST)
	@touch $@

$(KUBERNETES)/bin/helm:
	micromamba create --quiet --yes --prefix $(abspath $(KUBERNETES)) --override-channels -c conda-forge --file requirements/kubernetes.txt

$(NODE_BUILT): | .venv/.dev $(KUBERNETES)/bin/helm
	tests/suites/kubelet/rig/build.sh $(NODE) $(KUBERNETES)/bin/kubelet
	@touch $@
