# Every target sets up what it needs, in .venv. OPA and regal go to Kernos's cache unless they are on PATH.
PYTHON ?= python3
BIN := .venv/bin
REGO := policies/rego tests/rego
EXAMPLES := bundles examples kernos/cli/starter
OPA = $(shell $(BIN)/python -c 'from kernos.policy.program import find_opa; print(find_opa())')
REGAL = $(shell command -v regal || $(BIN)/python -c 'from kernos.policy.program import conda_install; print(conda_install("regal=0.39") / "regal")')

.PHONY: demo test quick lint format bench soak fuzz wheel

demo: .venv/installed
	$(BIN)/kernos demo

test: .venv/installed-dev
	"$(OPA)" test --fail-on-empty --timeout 120s $(REGO)
	$(BIN)/pytest -q -n auto --dist loadfile

quick: .venv/installed-dev
	$(BIN)/pytest -q -n auto --dist loadfile -m "not slow"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	"$(OPA)" fmt --fail --list $(REGO) $(EXAMPLES)
	"$(OPA)" check --strict $(REGO)
	rm -rf dist/new-policy && $(BIN)/kernos policy new example --folder dist/new-policy
	"$(REGAL)" lint $(REGO) $(EXAMPLES) dist/new-policy

format: .venv/installed-dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
	"$(OPA)" fmt --write $(REGO) $(EXAMPLES)

# ONLY="sidecar peers" runs some of them.
bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ONLY)

soak: .venv/installed-bench
	$(BIN)/python -m benchmarks soak

fuzz: .venv/installed-dev
	HYPOTHESIS_PROFILE=fuzz $(BIN)/pytest -q -n auto tests/test_fuzz.py tests/test_masking.py tests/remit/test_token.py tests/tools/test_url.py

wheel: .venv/installed-dev
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@ .venv/installed
