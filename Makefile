# Every target sets up what it needs, in .venv. OPA and regal go to Kernos's cache unless they are on PATH.
PYTHON ?= python3
BIN := .venv/bin
REGO := policies/rego tests/rego
EXAMPLES := bundles examples kernos/cli/starter kernos/gateway/hooks/starter/policies kernos/authoring/recipes
OPA = $(shell $(BIN)/python -c 'from kernos.policy.program import find_opa; print(find_opa())')
REGAL = $(shell command -v regal || $(BIN)/python -c 'from kernos.policy.program import conda_install; print(conda_install("regal=0.39") / "regal")')

.PHONY: demo test quick lowest lint format bench soak fuzz wheel

demo: .venv/installed
	$(BIN)/kernos demo

test: .venv/installed-dev
	"$(OPA)" test --fail-on-empty --timeout 120s $(REGO)
	$(BIN)/pytest -q -n auto --dist loadfile

quick: .venv/installed-dev
	$(BIN)/pytest -q -n auto --dist loadfile -m "not slow"

# The oldest versions that pyproject.toml admits. The SDKs come second, since they need newer ones of our own dependencies.
LOWEST := .venv/lowest
INTO_LOWEST := $(BIN)/uv pip install --quiet --python $(LOWEST)
OLDEST := $(INTO_LOWEST) --resolution lowest-direct --only-binary :all: --requirements pyproject.toml
TEST_LOWEST := $(LOWEST)/bin/pytest -q -n auto --dist loadfile -m "not slow"

lowest: .venv/installed-dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(OLDEST) --extra postgres --extra serve --extra wasm
	$(INTO_LOWEST) --editable . hypothesis pytest pytest-xdist standardwebhooks
	$(TEST_LOWEST) tests/cli tests/conformance tests/remit tests/executors/test_http.py tests/executors/test_sql.py \
		tests/gateway/http/test_api.py tests/gateway/http/test_jwt.py tests/policy/test_signing.py \
		tests/kernel/test_requests.py tests/tools/test_url.py tests/tools/test_commands.py tests/test_documents.py
	$(OLDEST) --extra langgraph --extra mcp --extra openai-agents --extra pydantic-ai "langchain>=1.7" "langgraph-checkpoint-sqlite>=3"
	$(TEST_LOWEST) tests/gateway/adapters/test_sdks.py tests/gateway/mcp/test_http.py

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
	HYPOTHESIS_PROFILE=fuzz $(BIN)/pytest -q -n auto tests/test_fuzz.py tests/test_masking.py tests/remit/test_token.py tests/tools/test_url.py \
		tests/task/test_chains.py::test_no_chain_allows_a_call_that_its_root_refuses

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
